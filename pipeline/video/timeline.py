"""Gives a stream's frames times that always rise, and limits their rate."""

import math
from dataclasses import replace

import av
from av.container import InputContainer

from tracklane.pipeline.video.frames import Frame

_JUMP_SECONDS = 10.0
"""A longer gap between timestamps is a discontinuity, in formats such as MPEG-TS that allow one.

FFmpeg's command line uses the same threshold.
"""
_LIVE_JUMP_SECONDS = 2.0
"""A live timestamp is a discontinuity if its step exceeds the elapsed wall-clock time by more than this."""
_PAUSE_SECONDS = 1.5
"""A longer gap between two files is a real pause. Their names give times only to the second."""
_DISORDER_SECONDS = 1.0
"""A timestamp up to this far behind the last is out of order. Beyond it, the clock was set back."""


class Timeline:
    """Turns timestamps that may be missing, repeat, jump or run backwards into seconds that rise."""

    def __init__(self, first_pts: float = 0.0) -> None:
        self._first_pts = first_pts
        self._pts: float | None = None
        self._stamp: float | None = None
        self._nominal_step = 1 / 25
        self._max_step = math.inf
        self._ahead = 0.0
        """How many seconds this timeline is ahead of the timestamps, through frames without a usable one.

        Later steps are shortened to make up for it.
        """

    def restart(self, rate: float | None, may_jump: bool) -> None:
        """Prepares for a new stream of `rate` frames a second.

        With `may_jump`, a long gap in its timestamps is a discontinuity and is closed up. Otherwise gaps are
        kept.
        """
        self._stamp, self._ahead = None, 0.0
        self._max_step = _JUMP_SECONDS if may_jump else math.inf
        if rate and rate <= 1000:
            self._nominal_step = 1 / rate

    def skip_to(self, pts: float) -> None:
        """Puts the next frame at `pts`, if that is far enough ahead to be a real pause."""
        if pts - (self._pts or 0.0) > _PAUSE_SECONDS:
            self._first_pts = pts
            self._pts = None

    def advance(self, stamp: float | None, elapsed: float | None = None) -> float:
        """Takes the next frame's timestamp, and returns its time on this timeline. Both are in seconds.

        For a live camera, `elapsed` is the wall-clock time since its last frame.
        """
        step = usual = self._nominal_step if elapsed is None else max(elapsed, 1e-3)
        max_step = self._max_step if elapsed is None else elapsed + _LIVE_JUMP_SECONDS
        if self._stamp is not None:
            rise = 0.0 if stamp is None else stamp - self._stamp
            if 0 < rise <= max_step:
                step = max(rise - self._ahead, min(rise, usual) / 2)
            clock_is_continuous = -_DISORDER_SECONDS < rise <= max_step
            self._ahead = self._ahead + step - rise if clock_is_continuous else 0.0
        if stamp is not None:
            self._stamp = stamp
        self._pts = self._first_pts if self._pts is None else self._pts + step
        return self._pts


def may_jump(container: InputContainer) -> bool:
    """Returns whether the container's format allows its timestamps to be discontinuous."""
    return av.format.Flags.ts_discont in av.format.Flags(container.format.flags)


class FrameRateLimiter:
    """Lets no more than `max_fps` frames a second through."""

    def __init__(self, max_fps: float | None, next_pts: float = 0.0) -> None:
        self.next_pts = next_pts
        """The time from which the next frame is let through, in seconds."""
        self._interval = 1 / max_fps if max_fps else 0.0
        self._skipped = self._skipped_first = self._skipped_change = False

    def keep(self, frame: Frame) -> Frame | None:
        """Returns the frame if the rate limit lets it through, or None to skip it.

        A frame that follows skipped ones is marked as `reordered`, since its motion vectors refer to one of
        those.
        """
        if not self._interval:
            return frame
        if frame.pts < self.next_pts - min(self._interval / 4, 0.01):  # Timestamps jitter.
            self._skipped = True
            self._skipped_first |= frame.first
            self._skipped_change |= not frame.still
            return None
        self.next_pts = max(self.next_pts, frame.pts - self._interval / 2) + self._interval
        if self._skipped:
            first, still = self._skipped_first or frame.first, frame.still and not self._skipped_change
            frame = replace(frame, first=first, reordered=True, still=still)
        self._skipped = self._skipped_first = self._skipped_change = False
        return frame
