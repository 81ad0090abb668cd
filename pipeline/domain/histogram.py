"""Counts by size, small enough to travel in a worker's report."""

import bisect
import itertools

from msgspec import Struct


class Histogram(Struct, array_like=True):
    bounds: tuple[float, ...]
    counts: list[int]
    """Up to each bound, and last those beyond."""
    total: float = 0.0

    @classmethod
    def of_seconds(cls) -> "Histogram":
        return cls.of(
            0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10
        )

    @classmethod
    def of(cls, *bounds: float) -> "Histogram":
        return cls(bounds, [0] * (len(bounds) + 1))

    def add(self, value: float, times: int = 1) -> None:
        self.counts[bisect.bisect_left(self.bounds, value)] += times
        self.total += max(value, 0.0) * times

    def buckets(self) -> list[tuple[str, float]]:
        """As Prometheus takes them."""
        bounds = [*(str(float(bound)) for bound in self.bounds), "+Inf"]
        return list(zip(bounds, itertools.accumulate(self.counts), strict=True))
