"""A recorded source as a sequence of clips, each with the time at which it began."""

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
from tracklane.pipeline.video.folders import Listing, list_files
from tracklane.pipeline.video.frames import declared_seconds
from tracklane.pipeline.video.name_times import NamedTime, times_of_files
from tracklane.pipeline.video.opening import open_video

log = logging.getLogger(__name__)

DEFAULT_FPS = 25.0
"""Of still frames whose names hold no times."""
_TICKS_PER_SECOND = 1000
_ROUNDING_SECONDS = 2.0
"""Names give times to the second, so consecutive files may seem to overlap by this much."""
_MAX_PRE_ROLL_SECONDS = 15.0
"""Recorders start a clip a little before its event, which may be before the last clip's end."""
_SAME_FORMAT = {".jpeg": ".jpg", ".tiff": ".tif"}
_TIME_DIGITS = re.compile(r"\d{4,}(?:[-_.:T /]?\d{2,})*")


class Clip(NamedTuple):
    """A video file or URL, or all of a folder's still frames."""

    location: str
    name: str = ""
    """Its path within the source's folder. Empty for a URL, which may hold a password."""
    start: float | None = None
    """Unix seconds, if names say so."""
    stills: Sequence[tuple[Path, float]] = ()
    """Each frame's file, and its seconds since the first."""

    def open(self, threads: int = 1) -> AbstractContextManager[tuple[InputContainer, VideoStream]]:
        return open_video(self.location, threads, playlist=_playlist(self.stills) if self.stills else None)


def clips_of(location: str, fps: float | None = None, timed: bool = True) -> list[Clip]:
    """In playing order. Still frames are taken at `fps`, else at the times in their names.

    If the clips are to be `timed`, names that leave a time in doubt are refused. Else names give the order.
    """
    if kind_of(location) is not Kind.PATH:
        return [Clip(location)]
    listing = list_files(location)
    times = _times(listing, location) if timed else None
    if listing.are_stills:
        return [_clip_of_stills(listing, times, fps)]
    clips = [Clip(str(file), listing.name_of(file)) for file in listing.files]
    return _in_order_of_time(clips, times) if times else clips


def check_overlaps(location: str, lengths: Sequence[tuple[Clip, float]]) -> None:
    """Refuses clips that one camera cannot have recorded. Each comes with its seconds, in playing order."""
    repeated = 0.0
    for (earlier, seconds), (later, later_seconds) in pairwise(lengths):
        if earlier.start is None or later.start is None:
            return
        overlap = earlier.start + seconds - later.start
        tolerated = max(_ROUNDING_SECONDS, min(_MAX_PRE_ROLL_SECONDS, min(seconds, later_seconds) / 2))
        if overlap > tolerated or earlier.start == later.start:
            raise UserError(_overlap_message(location, earlier, later))
        if overlap > _ROUNDING_SECONDS:
            repeated += overlap
    if repeated:
        log.warning("The files of %s overlap by %.0f s in all, which are counted twice.", location, repeated)


def _overlap_message(location: str, *clips: Clip) -> str:
    root = clips[0].location.removesuffix(clips[0].name)
    patterns = [root + _TIME_DIGITS.sub("*", clip.name) for clip in clips]
    if patterns[0] == patterns[1]:
        patterns = [f"{root}*1.mp4", f"{root}*2.mp4"]
    return (
        f"In {location}, the times of {clips[0].name} and {clips[1].name} overlap, so they are not one "
        "camera's consecutive recordings. "
        f"Give each camera its own files, as in 'a={patterns[0]}' 'b={patterns[1]}'"
    )


def _times(listing: Listing, location: str) -> list[NamedTime] | None:
    """Of all files, or None if none has one and their names' order is all that there is to know."""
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
    timed, free_from = [], -math.inf
    for time, clip in sorted(zip(times, clips, strict=True), key=lambda pair: pair[0]):
        start = time.first
        # When the clocks go back, an hour's names come twice. What does not fit the first is of the second.
        if time.second != time.first:
            if start < free_from:
                start = time.second
            else:
                free_from = start + max(_seconds(clip) - _ROUNDING_SECONDS, 1)
        timed.append(clip._replace(start=start))
    return sorted(timed, key=lambda clip: clip.start or 0)


def _seconds(clip: Clip) -> float:
    with suppress(VideoError), clip.open() as (container, stream):
        return declared_seconds(container, stream) or 0
    return 0


def _clip_of_stills(listing: Listing, times: list[NamedTime] | None, fps: float | None) -> Clip:
    files = listing.files
    formats = Counter(_SAME_FORMAT.get(file.suffix.lower(), file.suffix.lower()) for file in files)
    if len(formats) > 1:
        raise UserError(
            f"{listing.root} holds pictures of several formats ({', '.join(sorted(formats))}). "
            f"Give one format's, as in '{listing.root}/*{formats.most_common(1)[0][0]}'"
        )
    seconds, start = [number / (fps or DEFAULT_FPS) for number in range(len(files))], None
    if times:
        pairs = sorted(zip((time.first for time in times), files, strict=True), key=lambda pair: pair[0])
        files, start = [file for _, file in pairs], pairs[0][0]
        if not fps and pairs[-1][0] > start:
            seconds = [moment - start for moment in _spread_over_seconds([time for time, _ in pairs])]
    return Clip(str(listing.root), listing.root.name, start, list(zip(files, seconds, strict=True)))


def _spread_over_seconds(times: list[float]) -> list[float]:
    """Frames whose names give the same time share the second that follows, or what is left of it."""
    groups = [(time, len(list(equal))) for time, equal in groupby(times)]
    ends = [time for time, _ in groups[1:]] + [math.inf]
    return [
        time + min(end - time, 1) * number / count
        for (time, count), end in zip(groups, ends, strict=True)
        for number in range(count)
    ]


def _playlist(stills: Sequence[tuple[Path, float]]) -> bytes:
    """A script for FFmpeg's concat format, which then reads the files as one video."""
    # FFmpeg would stop for good at an empty file. One that is broken is only a damaged frame.
    usable = [(file, at) for file, at in stills if file.is_file() and file.stat().st_size]
    ticks = [round(at * _TICKS_PER_SECOND) for _, at in usable]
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
