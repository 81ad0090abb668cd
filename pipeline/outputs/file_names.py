"""The names of the files of `--out`: the current ones, their rotated parts, and those that were set aside."""

import itertools
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from tracklane.pipeline.domain.cameras import file_stem
from tracklane.pipeline.transport.reader import Topic

SUFFIXES = {Topic.TRACKS: ".jsonl", Topic.EVENTS: ".events.jsonl"}
COMPRESSED = ".gz"
_STAMP_FORMAT = "%Y%m%dT%H%M%SZ"
STAMP = r"\d{8}T\d{6}Z"
"""A regular expression for the time in the name of a rotated part."""
_PART = re.compile(rf"(.+\.jsonl)-({STAMP})(?:\.gz)?", re.ASCII)


class Part(NamedTuple):
    """A file that was rotated out of a live camera's current one. Parts sort from the oldest."""

    stamp: str
    """When it was rotated, in UTC."""
    current: str
    """The name of the file that it came from."""
    path: Path


def result_path(folder: Path, camera: str, topic: Topic) -> Path:
    """Returns the file in `folder` that holds a camera's newest tracks or events."""
    return folder / (file_stem(camera) + SUFFIXES[topic])


def set_aside_path(path: Path) -> Path:
    """Returns the first of `NAME.1`, `NAME.2`... that is free."""
    numbered = (Path(f"{path}.{number}") for number in itertools.count(1))
    return next(each for each in numbered if not each.exists())


def compressed_path(path: Path) -> Path:
    return Path(f"{path}{COMPRESSED}")


def parts_in(folder: Path) -> list[Part]:
    """Returns every camera's parts, oldest first. One that is being compressed may be there in both forms."""
    matches = ((_PART.fullmatch(path.name), path) for path in folder.iterdir())
    return sorted(Part(match[2], match[1], path) for match, path in matches if match)


def next_part(path: Path) -> Path:
    """Returns the name under which to rotate a file. It sorts after the earlier ones, whatever the clock."""
    time = datetime.now(UTC).replace(tzinfo=None)
    if stamps := [part.stamp for part in parts_in(path.parent) if part.current == path.name]:
        time = max(time, datetime.strptime(stamps[-1], _STAMP_FORMAT) + timedelta(seconds=1))
    return Path(f"{path}-{time.strftime(_STAMP_FORMAT)}")
