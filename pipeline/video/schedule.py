"""Chooses the frames on which the detector runs, and the crops of them that it also gets."""

import itertools
import math
from collections.abc import Callable, Iterator

from tracklane.engines.manifest import InputSpec
from tracklane.pipeline.domain.cameras import DetectEvery
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.domain.status import ResumePoint
from tracklane.pipeline.video.change import ChangeDetector
from tracklane.pipeline.video.far.planner import CropPlanner
from tracklane.pipeline.video.frames import Frame

AUTO_INTERVAL_SECONDS = 1 / 3
"""The time between detections while the picture changes, with `detect_every: auto`."""
MAX_INTERVAL_SECONDS = 5.0
"""The time between detections while no change is noticed. Something too small to notice waits this long."""
_MAX_STILL_SECONDS = 60.0
"""While frames are `still`, and so known to hold nothing new, that time doubles until it reaches this."""
_CHECK_SECONDS = 0.1
"""How often a still scene is checked for change."""
_MIN_LOOK_SECONDS = 0.07
"""The least time between two looks for far objects, in which one moves enough to show."""
_SLOW_LOOK_SECONDS = 2 / 3
"""The time between those looks while nothing changes, or nothing but what is near."""
_NEAREST_STEP = 0.45
"""Just under half a step picks the frame nearest to a deadline, and the later of two that are as near."""
_SPIKE_SHARE = 0.15
"""The rise in `MotionField.unexplained` above its recent peak that triggers an immediate check for change.

Such a spike comes from a scene cut, a change of light or a near object.
"""
_BASELINE_SECONDS = 2.0
"""The time constant with which the recent peak of `MotionField.unexplained` decays."""


class DetectionSchedule:
    """Decides which of one camera's frames go to the detector.

    It sees only the video, never the clock, so a file's choice is the same on every run and machine.
    """

    def __init__(
        self,
        detect_every: DetectEvery,
        start: ResumePoint | None = None,
        crop_input: Callable[[], InputSpec | None] = lambda: None,
        deadline: Callable[[], float] = lambda: math.inf,
    ) -> None:
        """`crop_input` returns the input of the camera's model, or None while it is to get no crops.

        `deadline` returns the timestamp by which the model itself asks for another frame, as `motion` does.
        """
        self._deadline = deadline
        self._detect_every = detect_every
        self._crop_input = crop_input
        self.far = CropPlanner(start.far if start else None)
        self._looked_pts = -math.inf
        self.watch = ChangeDetector(start.restless_cells if start else ())
        self.frames_undetected = start.frames_undetected if start else 0
        self._due = start is None
        self._unconfirmed = False
        """Whether the last detections may hold something new, which another detection must confirm."""
        self._pts = self._detected_pts = self._checked_pts = start.keyframe.pts if start else 0.0
        self._still_since = self._pts
        self._baseline_unexplained: float | None = None

    @property
    def overdue(self) -> bool:
        """Whether a detection is due and has not been made."""
        return self._due

    def previewed(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Returns a recording's frames, after looking a moment ahead so that the very first has its crops."""
        ahead: list[Frame] = []
        for frame in frames:
            ahead.append(frame)
            if frame.pts - ahead[0].pts > _MIN_LOOK_SECONDS and not frame.decoded.skipped:
                self.far.preview(ahead[0], frame, self._crop_input())
                break
        # Unlike the list itself, its iterator lets go of the frames once it is spent.
        return itertools.chain(iter(ahead), frames)

    def is_due(self, frame: Frame, motion: MotionField | None) -> bool:
        """Takes every frame in order, and returns whether to detect it.

        Once a detection is due, it stays so until `detected` is called. A damaged frame is never chosen,
        because the detector would see things in it that are not there.
        """
        step = frame.pts - self._pts
        self._pts = frame.pts
        self.frames_undetected += 1
        if not frame.still:
            self._still_since = frame.pts
        was_due = self._due
        self._due |= frame.first
        if self._detect_every != "auto":
            self._due |= self.frames_undetected >= self._detect_every
        elif motion is None:
            self._due = True
        elif not self._due:
            self._due = self._needs_detecting(frame, step, self._has_spike(frame, motion, step))
        if frame.decoded.damaged or frame.decoded.skipped:
            return False
        if not frame.still and self._should_look(frame, step, newly_due=self._due and not was_due):
            self.far.look(frame, self._crop_input())
            # Far objects may be too small for `watch` to notice, or so small that it takes them for a clock.
            self._due |= self.far.moving and self._detect_every == "auto"
        return self._due

    def detected(self, frame: Frame) -> None:
        """Records that `frame` was sent to the detector."""
        if self._detect_every == "auto":
            self._unconfirmed = self.watch.has_changed(frame)
            self.watch.set_reference(frame, frame.pts - self._detected_pts)
        self._due = False
        self.frames_undetected = 0
        self._detected_pts = frame.pts

    def _should_look(self, frame: Frame, step: float, newly_due: bool) -> bool:
        """Returns whether to look for far objects in this frame. Looks keep in step with detections."""
        waited = frame.pts - self._looked_pts
        in_step = newly_due and self._detect_every == "auto" and waited > _MIN_LOOK_SECONDS
        in_step = in_step and not self.far.only_near
        interval = _SLOW_LOOK_SECONDS if self.far.still or self.far.only_near else AUTO_INTERVAL_SECONDS
        if in_step or waited + _NEAREST_STEP * step > interval:
            self._looked_pts = frame.pts
            return True
        return False

    def _needs_detecting(self, frame: Frame, step: float, spike: bool) -> bool:
        """Returns whether `detect_every: auto` calls for detection, as time is up or the picture changed.

        `step` is the seconds since the frame before, and `spike` is the result of `_has_spike`.
        """
        nearest = frame.pts + _NEAREST_STEP * step
        if nearest > self._deadline():
            return True
        waited = nearest - self._detected_pts
        if waited > (AUTO_INTERVAL_SECONDS if self._unconfirmed else self._quiet_interval()):
            return True
        if frame.still:
            return False
        since_check = nearest - max(self._checked_pts, self._detected_pts)
        if spike or (not self._unconfirmed and since_check > _CHECK_SECONDS):
            self._checked_pts = frame.pts
            return self.watch.has_changed(frame)
        return False

    def _quiet_interval(self) -> float:
        """Returns the seconds between detections while nothing changes."""
        still_for = self._detected_pts - self._still_since
        return min(max(still_for, MAX_INTERVAL_SECONDS), _MAX_STILL_SECONDS)

    def _has_spike(self, frame: Frame, motion: MotionField, step: float) -> bool:
        """Returns whether the share of this frame with unknown motion is well above its recent peak."""
        unexplained = 0.0 if frame.still else motion.unexplained
        baseline = unexplained if self._baseline_unexplained is None else self._baseline_unexplained
        self._baseline_unexplained = max(unexplained, baseline * math.exp(-step / _BASELINE_SECONDS))
        return unexplained - baseline > _SPIKE_SHARE
