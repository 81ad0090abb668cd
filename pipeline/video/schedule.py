"""Chooses the frames on which the detector runs, and the crops of them that it also gets."""

import itertools
import math
from collections.abc import Callable, Iterator

from tracklane.engines.manifest import InputSpec
from tracklane.pipeline.domain.cameras import DetectEvery
from tracklane.pipeline.domain.evidence import BLUR_DETECTION_SECONDS
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.domain.status import ResumePoint
from tracklane.pipeline.video.change import ChangeDetector
from tracklane.pipeline.video.far.planner import CropPlanner
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.pace import BRISK, NEAREST_STEP, Demand, Pacer
from tracklane.pipeline.video.still.pixels import SETTLING_SECONDS
from tracklane.pipeline.video.vectors import read_vectors

AUTO_INTERVAL_SECONDS = BRISK.seconds
"""The time between detections that a machine should be sized for: that of a camera that is busy counting."""
MAX_INTERVAL_SECONDS = 5.0
"""The time between detections while no change is noticed. Something too small to notice waits this long."""
MAX_STILL_SECONDS = 60.0
"""The time between detections while frames are `still`, and so are known to hold nothing new."""
_FIRST_STILL_SECONDS = 20.0
"""The same for the first of those, which settles any track that was in doubt when the scene came to rest."""
_CHECK_SECONDS = 0.1
"""How often a still scene is checked for change."""
_MIN_LOOK_SECONDS = 0.07
"""The least time between two looks for far objects, in which one moves enough to show."""
_SLOW_LOOK_SECONDS = 2 / 3
"""The time between those looks while nothing changes, or nothing but what is near."""
_SPIKE_SHARE = 0.15
"""The rise in `MotionField.unexplained` above its recent peak that triggers an immediate check for change.

Such a spike comes from a scene cut, a change of light or a near object.
"""
_BASELINE_SECONDS = 2.0
"""The time constant with which the recent peak of `MotionField.unexplained` decays."""


class DetectionSchedule:
    """Decides which of one camera's frames go to the detector.

    It sees only the video and the settings, never the clock, so a file's choice is the same on every run and
    machine.
    """

    def __init__(
        self,
        detect_every: DetectEvery,
        start: ResumePoint | None = None,
        crop_input: Callable[[], InputSpec | None] = lambda: None,
        deadline: Callable[[], float] = lambda: math.inf,
        demand: Callable[[], Demand] = Demand,
    ) -> None:
        """`crop_input` returns the input of the camera's model, or None while it is to get no crops.

        `deadline` returns the timestamp by which the model itself asks for another frame, as `motion` does.
        `demand` returns the camera's current settings and model.
        """
        self._demand = demand
        self._settings = demand().options, demand().model
        """The camera's settings and model at the last detection."""
        self._pacer = Pacer()
        self._by_flow = False
        self._deadline = deadline
        self._detect_every = detect_every
        self._crop_input = crop_input
        self.far = CropPlanner(start.far if start else None)
        self._looked_pts = -math.inf
        self.watch = ChangeDetector(start.restless_cells if start else ())
        self.frames_undetected = start.frames_undetected if start else 0
        self._due = start is None
        self._changing = False
        """Whether the last detected frame differed from the one before. It may hold something to confirm."""
        self._pts = self._detected_pts = self._checked_pts = start.keyframe.pts if start else 0.0
        self._detected_at_rest = False
        """Whether the last detection was a periodic one of a `still` frame."""
        self._was_still = False
        self._stirred = False
        """Whether a still scene has begun to change since the last detection."""
        self._baseline_unexplained: float | None = None
        self._blurs = bool(demand().options.blur)
        self._has_moved = False
        """Whether any frame since the last detection was not `still`."""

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
        was_due = self._due
        self._due |= frame.first
        if self._detect_every != "auto":
            self._due |= self.frames_undetected >= self._detect_every
        elif motion is None:
            self._due = True
        elif not self._due:
            self._due = self._needs_detecting(frame, motion, step) or self._stirs_or_settles(frame)
        self._was_still = frame.still
        if self._blurs:
            self._has_moved |= not frame.still
            self._due |= self._has_moved and frame.pts - self._detected_pts >= BLUR_DETECTION_SECONDS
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
            demand, changed = self._demand(), self.watch.changed_places(frame)
            if not (frame.image.key_frame or frame.still):  # Those have no vectors in any stream.
                self._by_flow = read_vectors(frame) is None
            if self._changing and not frame.first:
                self._pacer.carry_on(changed, demand, self._by_flow)
            else:
                self._pacer.begin()
            self._detected_at_rest = frame.still and not self._changing
            self._changing = bool(changed.any()) or self._stirred
            self._stirred, self._settings = False, (demand.options, demand.model)
            self.watch.set_reference(frame, frame.pts - self._detected_pts)
        self._due = self._has_moved = False
        self.frames_undetected = 0
        self._detected_pts = frame.pts

    def _should_look(self, frame: Frame, step: float, newly_due: bool) -> bool:
        """Returns whether to look for far objects in this frame. Looks keep step with brisk detections."""
        waited = frame.pts - self._looked_pts
        in_step = newly_due and self._detect_every == "auto" and waited > _MIN_LOOK_SECONDS
        in_step = in_step and not self.far.only_near and (self._pacer.pace is BRISK or not self._changing)
        interval = _SLOW_LOOK_SECONDS if self.far.still or self.far.only_near else AUTO_INTERVAL_SECONDS
        if in_step or waited + NEAREST_STEP * step > interval:
            self._looked_pts = frame.pts
            return True
        return False

    def _needs_detecting(self, frame: Frame, motion: MotionField, step: float) -> bool:
        """Returns whether `detect_every: auto` calls for detection, as time is up or the picture changed.

        `step` is the seconds since the frame before.
        """
        nearest = frame.pts + NEAREST_STEP * step
        spike = self._has_spike(frame, motion, step)
        if self._changing:
            time_is_up = self._pacer.advance(step, motion)
        else:
            time_is_up = nearest - self._detected_pts > self._quiet_interval(frame)
        if time_is_up or nearest > self._deadline():
            return True
        if frame.still:
            demand = self._demand()
            return (demand.options, demand.model) != self._settings
        is_watching = not self._changing or self._pacer.awaits_approach
        if spike or (is_watching and nearest - max(self._checked_pts, self._detected_pts) > _CHECK_SECONDS):
            self._checked_pts = frame.pts
            if self._changing and not spike:
                return self._pacer.is_near_shape(self.watch.changed_places(frame))
            return self.watch.has_changed(frame)
        return False

    def _stirs_or_settles(self, frame: Frame) -> bool:
        """Returns whether a scene stops being still, or is still again in a state that was not detected.

        Stillness is judged on a finer grid than `watch` has, so this finds what is too small for that.
        """
        if self._was_still and not frame.still:
            self._stirred = True
        settles = frame.still and not self._was_still
        return self._stirred or (settles and frame.pts - self._detected_pts > SETTLING_SECONDS)

    def _quiet_interval(self, frame: Frame) -> float:
        """Returns the seconds between detections while nothing changes."""
        if not frame.still:
            return MAX_INTERVAL_SECONDS
        return MAX_STILL_SECONDS if self._detected_at_rest else _FIRST_STILL_SECONDS

    def _has_spike(self, frame: Frame, motion: MotionField, step: float) -> bool:
        """Returns whether the share of this frame with unknown motion is well above its recent peak."""
        unexplained = 0.0 if frame.still else motion.unexplained
        baseline = unexplained if self._baseline_unexplained is None else self._baseline_unexplained
        self._baseline_unexplained = max(unexplained, baseline * math.exp(-step / _BASELINE_SECONDS))
        return unexplained - baseline > _SPIKE_SHARE
