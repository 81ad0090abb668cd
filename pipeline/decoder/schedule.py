"""Chooses the frames to detect."""

from pipeline.cameras import DetectEvery
from pipeline.decoder.video import Frame

AUTO_INTERVAL_SECONDS = 0.25


class Schedule:
    """Sees only the video, never the clock, so a file's choice is the same on every run and machine."""

    def __init__(self, detect_every: DetectEvery) -> None:
        self._detect_every = detect_every
        self._due = True
        self._frames_since = 0
        self._pts = self._detected_pts = 0.0

    def is_due(self, frame: Frame) -> bool:
        """Takes every frame in order. Once due, it stays so until `detected` is called."""
        step, self._pts = frame.pts - self._pts, frame.pts
        self._frames_since += 1
        if self._detect_every == "auto":
            # The frame nearest to the interval; of two that are as near, the later.
            self._due |= frame.pts + 0.45 * step - self._detected_pts > AUTO_INTERVAL_SECONDS
        else:
            self._due |= self._frames_since >= self._detect_every
        self._due |= frame.first
        return self._due

    def detected(self) -> None:
        self._due, self._frames_since, self._detected_pts = False, 0, self._pts
