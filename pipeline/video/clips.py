"""Turns a recorded source into a sequence of clips, each with the time at which it began."""

import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from av import VideoStream
from av.container import InputContainer

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.sources import Kind, kind_of
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.folders import FileListing, list_files
from tracklane.pipeline.video.frames import declared_seconds
from tracklane.pipeline.video.name_times import NamedTime, times_of_files
from tracklane.pipeline.video.opening import open_video

log = logging.getLogger(__name__)

DEFAULT_FPS = 25.0
"""The rate of still frames whose names hold no times, unless the user gives one."""
_TICKS_PER_SECOND = 1000
"""The time base of a playlist of still frames."""
_ROUNDING_SECONDS = 2.0
"""Names give times to the second, so consecutive files may seem to overlap by this much."""
_MAX_PRE_ROLL_SECONDS = 15.0
"""The longest overlap of consecutive clips. Recorders start a clip a little before its event."""
_SAME_FORMAT = {".jpeg": ".jpg", ".tiff": ".tif"}
_TIME_DIGITS = re.compile(r"\d{4,}(?:[-_.:T /]?\d{2,})*")


class Still(NamedTuple):
    """One picture file in a folder of frames."""

    file: Path
    seconds: float
    """Its time since the folder's first frame."""


class Clip(NamedTuple):
    """A video file or URL, or all of a folder's still frames."""

    location: str
    name: str = ""
    """The path within the source's folder. Empty for a URL, which may hold a password."""
    start: float | None = None
    """When the clip began, in Unix seconds, if the names of files say so."""
    stills: Sequence[Still] = ()
    """The frames in playing order, if the clip is a folder of frames."""
    rate_is_assumed: bool = False
    """Whether the still frames play at `DEFAULT_FPS`, as neither the user nor their names give a rate."""

    def open(self, threads: int = 1) -> AbstractContextManager[tuple[InputContainer, VideoStream]]:
        """Opens the clip for the length of a `with` block, as `open_video` does."""
        return open_video(self.location, threads, playlist=_playlist(self.stills) if self.stills else None)


def clips_of(location: str, fps: float | None = None, timed: bool = True) -> list[Clip]:
    """Returns a source's clips in playing order. Still frames are taken at `fps`, else at their names' times.

    If `timed`, the times in the names give the order, and names that leave a time in doubt raise `UserError`.
    Otherwise those times are ignored, and the files follow the natural order of their names.
    """
    if kind_of(location) is not Kind.PATH:
        return [Clip(location)]
    listing = list_files(location)
    times = _start_times(listing, location) if timed else None
    if listing.are_stills:
        return [_clip_of_stills(listing, times, fps)]
    clips = [Clip(str(file), listing.name_of(file)) for file in listing.files]
    return _in_order_of_time(clips, times) if times else clips


def check_overlaps(location: str, lengths: Sequence[tuple[Clip, float]]) -> None:
    """Raises `UserError` for clips that one camera cannot have recorded, and warns of short overlaps.

    `lengths` pairs each clip with its seconds, in playing order.
    """
    if repeated := _repeated_seconds(location, lengths):
        log.warning("The files of %s overlap by %.0f s in all, which are counted twice.", location, repeated)


def are_consecutive(clips: Sequence[Clip]) -> bool:
    """Returns whether one camera can have recorded these timed clips. It opens each, to learn its length."""
    lengths = [(clip, _length(clip)) for clip in clips]
    try:
        _repeated_seconds("", [(clip, seconds) for clip, seconds in lengths if seconds])
    except UserError:
        return False
    return True


def warn_of_assumed_rate(camera: str) -> None:
    """Tells the user that a camera's still frames play at `DEFAULT_FPS`."""
    log.warning(
        "%s: its pictures are taken as %g a second. For another rate, give --fps.", camera, DEFAULT_FPS
    )


def _repeated_seconds(location: str, lengths: Sequence[tuple[Clip, float]]) -> float:
    """Returns the total of the short overlaps between clips. Raises `UserError` at a long one."""
    repeated = 0.0
    for (earlier, seconds), (later, later_seconds) in pairwise(lengths):
        if earlier.start is None or later.start is None:
            return 0.0
        overlap = earlier.start + seconds - later.start
        tolerated = max(_ROUNDING_SECONDS, min(_MAX_PRE_ROLL_SECONDS, min(seconds, later_seconds) / 2))
        if overlap > tolerated or earlier.start == later.start:
            raise UserError(_overlap_message(location, earlier, later))
        if overlap > _ROUNDING_SECONDS:
            repeated += overlap
    return repeated


def _overlap_message(location: str, earlier: Clip, later: Clip) -> str:
    """Explains an overlap, and suggests a pattern for each of the two cameras' files."""
    root = earlier.location.removesuffix(earlier.name)
    first, second = (root + _TIME_DIGITS.sub("*", clip.name) for clip in (earlier, later))
    if first == second:
        first, second = f"{root}*1.mp4", f"{root}*2.mp4"
    return (
        f"In {location}, the times of {earlier.name} and {later.name} overlap, so they are not one "
        "camera's consecutive recordings. "
        f"Give each camera its own files, as in 'a={first}' 'b={second}'"
    )


def _start_times(listing: FileListing, location: str) -> list[NamedTime] | None:
    """Returns the time in each file's name, or None if no name holds one.

    Raises `UserError` if only some do, or if files without times lie in several folders.
    """
    times = times_of_files(listing.files, listing.root)
    unnamed = [listing.name_of(file) for file, time in zip(listing.files, times, strict=True) if not time]
    if not unnamed:
        return list(filter(None, times))
    if len(unnamed) < len(times):
        more = f" and {len(unnamed) - 1} more" if len(unnamed) > 1 else ""
        raise UserError(
            f"In {location}, there is no time in the name of {unnamed[0]}{more}, as there is in the others. "
            "Put one in, such as 20260301_083000, or move the file out."
        )
    if Path(location).is_dir() and len({file.parent for file in listing.files}) > 1:
        raise UserError(
            f"The files of {location} lie in several folders, and their names hold no times. Give one "
            f"folder for each camera, or '{location}/*' to play them all in the order of their names."
        )
    return None


def _in_order_of_time(clips: list[Clip], times: list[NamedTime]) -> list[Clip]:
    """Returns the clips with their start times set, sorted by them."""
    timed = []
    free_from = -math.inf  # Where the clips so far end, in the first pass of an hour that comes twice.
    for time, clip in sorted(zip(times, clips, strict=True), key=lambda pair: pair[0]):
        start = time.first
        # When the clocks go back, an hour's names come twice. A clip goes in the first pass if it fits.
        if time.second != time.first:
            if start < free_from:
                start = time.second
            else:
                free_from = start + max(_length(clip) - _ROUNDING_SECONDS, 1)
        timed.append(clip._replace(start=start))
    return sorted(timed, key=lambda clip: clip.start or 0)


def _length(clip: Clip) -> float:
    """Returns the seconds that the clip's headers state, or 0 if they cannot be read."""
    with suppress(VideoError), clip.open() as (container, stream):
        return declared_seconds(container, stream) or 0
    return 0


def _clip_of_stills(listing: FileListing, times: list[NamedTime] | None, fps: float | None) -> Clip:
    """Returns a folder's still frames as one clip. Raises `UserError` if their formats differ."""
    files = listing.files
    formats = Counter(_SAME_FORMAT.get(file.suffix.lower(), file.suffix.lower()) for file in files)
    if len(formats) > 1:
        commonest = max(formats, key=lambda suffix: formats[suffix])
        raise UserError(
            f"{listing.root} holds pictures of several formats ({', '.join(sorted(formats))}). "
            f"Give one format's, as in '{listing.root}/*{commonest}'"
        )
    seconds = [number / (fps or DEFAULT_FPS) for number in range(len(files))]
    start = None
    if times:
        time_of = {file: time.first for file, time in zip(files, times, strict=True)}
        files = sorted(files, key=lambda file: time_of[file])
        moments = [time_of[file] for file in files]
        start = moments[0]
        if not fps and moments[-1] > start:
            seconds = [moment - start for moment in _spread_over_seconds(moments)]
    return Clip(
        location=str(listing.root),
        name=listing.root.name,
        start=start,
        stills=[Still(file, at) for file, at in zip(files, seconds, strict=True)],
        rate_is_assumed=fps is None and start is None,
    )


def _spread_over_seconds(times: list[float]) -> list[float]:
    """Spreads equal times evenly over the second that follows, or up to the next time if that is sooner."""
    groups = [(time, len(list(equal))) for time, equal in groupby(times)]
    ends = [time for time, _ in groups[1:]] + [math.inf]
    return [
        time + min(end - time, 1) * number / count
        for (time, count), end in zip(groups, ends, strict=True)
        for number in range(count)
    ]


def _playlist(stills: Sequence[Still]) -> bytes:
    """Returns a script in FFmpeg's concat format that plays the still frames as one video."""
    # FFmpeg would stop for good at an empty file. One that is broken is only a damaged frame.
    usable = [still for still in stills if still.file.is_file() and still.file.stat().st_size]
    ticks = [round(still.seconds * _TICKS_PER_SECOND) for still in usable]
    lines = ["ffconcat version 1.0"]
    for (file, _), tick, following in zip(usable, ticks, [*ticks[1:], 0], strict=False):
        if re.search(r"[\r\n]", str(file)):
            raise VideoError(f"the name {file.name!r} has a line break in it")
        lines += [
            "file '" + str(file).replace("'", "'\\''") + "'",
            "option pattern_type none",
            f"option framerate {_TICKS_PER_SECOND}",
            f"duration {max(following - tick, 1) / _TICKS_PER_SECOND}",
        ]
    return "\n".join(lines).encode(errors="surrogateescape")
