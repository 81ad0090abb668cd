"""Chooses each decoded frame's timestamp, in the same way on every supported PyAV."""

import math

import av


class _Disorder:
    """Counts how often a series of timestamps has failed to rise."""

    def __init__(self) -> None:
        self.count = 0
        self._last = -math.inf

    def add(self, ticks: int | None) -> None:
        if ticks is None:
            return
        if ticks <= self._last:
            self.count += 1
        self._last = ticks


class BestEffortTimestamps:
    """Picks a frame's PTS, or its DTS if the stream's PTS have been out of order more often.

    Formats such as AVI store only the DTS, and with B-frames the PTS made up for them run backwards.
    PyAV 19 has FFmpeg's own choice as `best_effort_timestamp`, but PyAV 18 does not.
    """

    def __init__(self) -> None:
        self._pts = _Disorder()
        self._dts = _Disorder()

    def choose(self, image: av.VideoFrame) -> int | None:
        """Takes a stream's frames in order, and returns each one's timestamp in ticks of the time base."""
        ticks: int | None = getattr(image, "best_effort_timestamp", None)
        return self.estimate(image.pts, image.dts) if ticks is None else ticks

    def estimate(self, pts: int | None, dts: int | None) -> int | None:
        """Returns `pts`, or `dts` if the PTS is missing or has been out of order more often than the DTS.

        This is the fallback for when PyAV offers no `best_effort_timestamp`.
        """
        self._pts.add(pts)
        self._dts.add(dts)
        if pts is None or (dts is not None and self._pts.count > self._dts.count):
            return dts
        return pts
