"""Sets of times, such as those in which a camera was watched. Times are Unix milliseconds."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]
EARLIEST, LATEST = -(2**52), 2**52
"""Times that stand for no limit. A float holds them exactly."""


class Spans:
    """An immutable set of times. It iterates in order over the start and end of each unbroken span."""

    def __init__(self, spans: Iterable[tuple[int, int]] = (), max_gap: int = 0) -> None:
        """A span includes its start, but not its end. Those that are at most `max_gap` apart become one."""
        joined: list[tuple[int, int]] = []
        for start, end in sorted(spans):
            if start >= end:
                continue
            if joined and start <= joined[-1][1] + max_gap:
                joined[-1] = joined[-1][0], max(end, joined[-1][1])
            else:
                joined.append((start, end))
        self._spans = tuple(joined)

    @classmethod
    def between(cls, start: int = EARLIEST, end: int = LATEST) -> "Spans":
        return cls([(start, end)])

    @classmethod
    def union(cls, sets: Iterable["Spans"]) -> "Spans":
        return cls(itertools.chain.from_iterable(sets))

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter(self._spans)

    def __bool__(self) -> bool:
        return bool(self._spans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spans) and self._spans == other._spans

    def __hash__(self) -> int:
        return hash(self._spans)

    def __or__(self, other: "Spans") -> "Spans":
        return Spans((*self, *other))

    def __invert__(self) -> "Spans":
        edges = [EARLIEST, *itertools.chain.from_iterable(self), LATEST]
        return Spans(zip(edges[::2], edges[1::2], strict=True))

    def __sub__(self, other: "Spans") -> "Spans":
        return ~(~self | other)

    def __and__(self, other: "Spans") -> "Spans":
        is_within = len(other._spans) == 1 and other.start <= self.start and self.end <= other.end
        return self if is_within else self - ~other

    @property
    def start(self) -> int:
        return self._spans[0][0] if self else LATEST

    @property
    def end(self) -> int:
        return self._spans[-1][1] if self else EARLIEST

    @property
    def length(self) -> int:
        return sum(end - start for start, end in self)

    def shifted(self, by: int, margin: int = 0) -> "Spans":
        """Returns these spans `by` later, and wider by `margin` at each end."""
        return Spans((start + by - margin, end + by + margin) for start, end in self)

    def contains(self, times: Times) -> NDArray[np.bool_]:
        return np.asarray(np.searchsorted(np.ravel(self._spans), times, side="right") % 2 == 1)

    def overlap(self, starts: Times, ends: Times) -> Times:
        """Returns how much of the time from each start to its end is in the set."""
        if not self:
            return np.zeros_like(starts)
        spans = np.array(self._spans)
        lengths = spans[:, 1] - spans[:, 0]
        earlier = np.cumsum(lengths) - lengths

        def length_before(times: Times) -> Times:
            index = np.maximum(np.searchsorted(spans[:, 0], times) - 1, 0)
            return np.asarray(earlier[index] + np.clip(times - spans[index, 0], 0, lengths[index]))

        return length_before(ends) - length_before(starts)
