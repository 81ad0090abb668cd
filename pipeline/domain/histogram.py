"""A histogram for metrics, small enough to travel in a worker's heartbeat."""

import bisect
import itertools

from msgspec import Struct


class Histogram(Struct, array_like=True):
    """Counts of observed values in fixed buckets."""

    bounds: tuple[float, ...]
    """The inclusive upper bound of each bucket, in rising order."""
    counts: list[int]
    """The count in each bucket, and last the count of values above every bound."""
    total: float = 0.0
    """The sum of the values, in which a negative one counts as 0."""

    @classmethod
    def of_seconds(cls) -> "Histogram":
        """Returns an empty histogram for durations from 0.1 ms to 10 s."""
        return cls.of(
            0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10
        )

    @classmethod
    def of(cls, *bounds: float) -> "Histogram":
        """Returns an empty histogram with these upper bounds."""
        return cls(bounds, [0] * (len(bounds) + 1))

    def add(self, value: float, times: int = 1) -> None:
        """Records that `value` was observed, `times` times."""
        self.counts[bisect.bisect_left(self.bounds, value)] += times
        self.total += max(value, 0.0) * times

    def buckets(self) -> list[tuple[str, float]]:
        """Returns each upper bound with its cumulative count, as Prometheus takes them."""
        bounds = [*(str(float(bound)) for bound in self.bounds), "+Inf"]
        return list(zip(bounds, itertools.accumulate(self.counts), strict=True))
