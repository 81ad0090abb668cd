"""Chooses the frames to detect."""

import math

from tracklane.pipeline.domain.cameras import DetectEvery
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.domain.status import ResumePoint
from tracklane.pipeline.video.change import ChangeWatch
from tracklane.pipeline.video.frames import Frame

AUTO_INTERVAL_SECONDS = 1 / 3
"""While the picture changes."""
LONGEST_GAP_SECONDS = 5.0
_LOOK_SECONDS = 0.1
"""How often a still scene is checked for change."""
_SURPRISE = 0.15
"""So much more of the picture than lately is unexplained by motion: a cut, a light, something looming."""
_SURPRISE_SECONDS = 2.0


class Schedule:
    """Sees only the video, never the clock, so a file's choice is the same on every run and machine."""

    def __init__(self, detect_every: DetectEvery, start: ResumePoint | None = None) -> None:
        self._detect_every = detect_every
        self.watch = ChangeWatch(start.restless_cells if start else ())
        self.frames_undetected = start.frames_undetected if start else 0
        self._due = start is None
        self._unconfirmed = False
        """The last detections may hold something new, which a second look must confirm."""
        self._pts = self._detected_pts = self._looked_pts = start.keyframe.pts if start else 0.0
        self._usually_unexplained: float | None = None

    @property
    def overdue(self) -> bool:
        return self._due

    def is_due(self, frame: Frame, motion: MotionField | None) -> bool:
        """Takes every frame in order. Once due, it stays so until `detected` is called.

        A damaged frame is never due: the detector would see things in it.
        """
        step, self._pts = frame.pts - self._pts, frame.pts
        self.frames_undetected += 1
        self._due |= frame.first
        if self._detect_every != "auto":
            self._due |= self.frames_undetected >= self._detect_every
        elif motion is None:
            self._due = True
        elif not self._due:
            self._due = self._needs_detecting(frame, step, self._is_surprising(motion, step))
        return self._due and not frame.decoded.damaged

    def detected(self, frame: Frame) -> None:
        if self._detect_every == "auto":
            self._unconfirmed = self.watch.has_changed(frame)
            self.watch.remember(frame, frame.pts - self._detected_pts)
        self._due, self.frames_undetected, self._detected_pts = False, 0, frame.pts

    def _needs_detecting(self, frame: Frame, step: float, surprising: bool) -> bool:
        nearest = frame.pts + 0.45 * step  # The frame nearest to a time; of two that are as near, the later.
        waited = nearest - self._detected_pts
        if waited > (AUTO_INTERVAL_SECONDS if self._unconfirmed else LONGEST_GAP_SECONDS):
            return True
        if surprising or (
            not self._unconfirmed and nearest - max(self._looked_pts, self._detected_pts) > _LOOK_SECONDS
        ):
            self._looked_pts = frame.pts
            return self.watch.has_changed(frame)
        return False

    def _is_surprising(self, motion: MotionField, step: float) -> bool:
        unexplained = motion.unexplained
        usual = unexplained if self._usually_unexplained is None else self._usually_unexplained
        self._usually_unexplained = max(unexplained, usual * math.exp(-step / _SURPRISE_SECONDS))
        return unexplained - usual > _SURPRISE
