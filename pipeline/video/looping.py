"""Plays recorded files round and round, as a stand-in for a live camera."""

import statistics
from collections import deque
from collections.abc import Sequence
from itertools import accumulate, pairwise

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.status import FilePosition
from tracklane.pipeline.video.clips import Clip, Still, are_consecutive, clips_of, warn_of_assumed_rate

_PAUSE_SECONDS = 10.0
_PAUSE_INTERVALS = 3
"""A gap between still frames is a pause if it exceeds both `_PAUSE_SECONDS` and this many usual intervals."""


class ClipLoop:
    """Hands out a source's clips endlessly, in the order and at the rate that they have as a recording.

    Pauses in the recording are left out, since a camera that falls silent is offline. A folder that would be
    refused as a recording, because its times are in doubt, plays in the natural order of its names.
    """

    def __init__(self, camera: str, fps: float | None, resume_at: FilePosition | None = None) -> None:
        """`fps` is the rate of still frames. The first pass starts after the frame at `resume_at`."""
        self._camera = camera
        self._fps = fps
        self._resume_at = resume_at
        self._remaining: deque[Clip] = deque()
        self._warned = False
        self._checked: list[Clip] = []
        """The clips to which `_consecutive` applies. That check opens every file, so it is not repeated."""
        self._consecutive = False

    @property
    def is_mid_pass(self) -> bool:
        """Whether the current pass through the source has clips left."""
        return bool(self._remaining)

    def next_clip(self, location: str) -> tuple[Clip, float | None]:
        """Returns the next clip, and the timestamp after which to start it, or None for its beginning.

        Each pass lists the files at `location` anew. Raises `UserError` if there are none.
        """
        if not self._remaining:
            self._remaining.extend(self._list_clips(location))
        after = None
        if self._resume_at:
            name, stamp = self._resume_at
            self._resume_at = None
            if any(clip.name == name for clip in self._remaining):
                after = stamp
                while self._remaining[0].name != name:
                    self._remaining.popleft()
        clip = self._remaining.popleft()
        if clip.rate_is_assumed and not self._warned:
            self._warned = True
            warn_of_assumed_rate(self._camera)
        return clip, after

    def _list_clips(self, location: str) -> list[Clip]:
        try:
            by_time = clips_of(location, self._fps)
        except UserError:
            return clips_of(location, self._fps, timed=False)
        first = by_time[0]
        if first.stills:
            return [first._replace(stills=_without_pauses(first.stills))]
        if first.start is None:
            return by_time
        by_name = clips_of(location, self._fps, timed=False)
        if [clip.name for clip in by_name] == [clip.name for clip in by_time]:
            return by_time
        if by_time != self._checked:
            self._checked = by_time
            self._consecutive = are_consecutive(by_time)
        return by_time if self._consecutive else by_name


def usual_interval(stills: Sequence[Still]) -> float | None:
    """Returns the median of the seconds between still frames, or None if there are fewer than two."""
    gaps = _gaps(stills)
    return statistics.median_low(gaps) if gaps else None


def _gaps(stills: Sequence[Still]) -> list[float]:
    return [later.seconds - earlier.seconds for earlier, later in pairwise(stills)]


def _without_pauses(stills: Sequence[Still]) -> Sequence[Still]:
    """Returns the still frames with each pause between them shortened to the usual interval."""
    if not (usual := usual_interval(stills)):
        return stills
    max_gap = max(_PAUSE_SECONDS, _PAUSE_INTERVALS * usual)
    times = accumulate((usual if gap > max_gap else gap for gap in _gaps(stills)), initial=0.0)
    return [Still(still.file, seconds) for still, seconds in zip(stills, times, strict=True)]
