"""A stream's own time, and keeping its frames to a rate."""

import math
from dataclasses import replace

import av
from av.container import InputContainer

from tracklane.pipeline.video.frames import Frame

_JUMP_SECONDS = 10.0
"""In a format whose clock may restart, such as MPEG-TS, FFmpeg's own tools take a longer gap for a jump."""
_LIVE_JUMP_SECONDS = 2.0
_PAUSE_SECONDS = 1.5
_DISORDER_SECONDS = 1.0
"""A timestamp that is no further behind is out of order. Else the clock was set back."""


class Timeline:
    """Turns timestamps that may be missing, repeat, jump or run backwards into seconds that rise."""

    def __init__(self, first_pts: float = 0.0) -> None:
        self._first_pts = first_pts
        self._pts: float | None = None
        self._stamp: float | None = None
        self._step = 1 / 25
        self._longest_step = math.inf
        self._ahead = 0.0
        """Time that was given to frames without a usable stamp, which the next stamps make up for."""

    def restart(self, rate: float | None, may_jump: bool) -> None:
        """The next stamps come from a newly opened stream. Unless it `may_jump`, a gap in them is real."""
        self._stamp, self._ahead = None, 0.0
        self._longest_step = _JUMP_SECONDS if may_jump else math.inf
        if rate and rate <= 1000:
            self._step = 1 / rate

    def skip_to(self, pts: float) -> None:
        """The next frame is there, if that is after a real pause. Names give times only to the second."""
        if pts - (self._pts or 0.0) > _PAUSE_SECONDS:
            self._first_pts, self._pts = pts, None

    def advance(self, stamp: float | None, elapsed: float | None = None) -> float:
        """Of a live camera we also know the seconds that have `elapsed` since its last frame."""
        step = usual = self._step if elapsed is None else max(elapsed, 1e-3)
        longest = self._longest_step if elapsed is None else elapsed + _LIVE_JUMP_SECONDS
        if self._stamp is not None:
            rise = 0.0 if stamp is None else stamp - self._stamp
            if 0 < rise <= longest:
                step = max(rise - self._ahead, min(rise, usual) / 2)
            self._ahead = self._ahead + step - rise if -_DISORDER_SECONDS < rise <= longest else 0.0
        if stamp is not None:
            self._stamp = stamp
        self._pts = self._first_pts if self._pts is None else self._pts + step
        return self._pts


def may_jump(container: InputContainer) -> bool:
    return av.format.Flags.ts_discont in av.format.Flags(container.format.flags)


class FrameRateLimiter:
    """Lets no more than `max_fps` frames a second through."""

    def __init__(self, max_fps: float | None, next_pts: float = 0.0) -> None:
        self.next_pts = next_pts
        self._interval = 1 / max_fps if max_fps else 0.0
        self._skipped = self._first = False

    def keep(self, frame: Frame) -> Frame | None:
        if not self._interval:
            return frame
        if frame.pts < self.next_pts - min(self._interval / 4, 0.01):  # Timestamps jitter.
            self._skipped, self._first = True, self._first or frame.first
            return None
        self.next_pts = max(self.next_pts, frame.pts - self._interval / 2) + self._interval
        if self._skipped:
            frame = replace(frame, first=self._first or frame.first, reordered=True)
        self._skipped = self._first = False
        return frame
