"""Finds the videos, or the still frames, in a folder of recordings or by a pattern such as `ch01_*`."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.redaction import redact

ANNOTATED_SUFFIX = ".annotated.mp4"
"""The suffix of the annotated videos that Tracklane writes. They are not taken for recordings."""
STILL_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
MAX_FILES = 1_000_000
"""The most files that one source may hold."""
_VIDEO_SUFFIXES = {
    ".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v",
    ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob",
    ".webm", ".wmv",
}  # fmt: skip
# Hidden folders, and the bins and thumbnail folders of file servers and of Windows.
_SYSTEM_FOLDER = re.compile(r"[.@#$].*|__MACOSX|lost\+found|System Volume Information")
_WILDCARD = re.compile(r"[*?[]")


class FileListing(NamedTuple):
    """The files of a recorded source, in the natural order of their paths."""

    root: Path
    """The folder that holds them all."""
    files: list[Path]
    are_stills: bool = False
    """Whether the files are one video's frames. Stills beside videos are thumbnails, and are left out."""

    def name_of(self, file: Path) -> str:
        """Returns a file's path relative to `root`."""
        return str(file).removeprefix(os.path.join(self.root, ""))  # noqa: PTH118  (`relative_to` is slow.)


def list_files(location: str) -> FileListing:
    """Lists the videos at `location`, or its still frames if it has no videos.

    `location` is a file, a folder with any depth of sub-folders, or a pattern that matches either.
    """
    path = Path(location).absolute()
    if path.is_dir():
        root, found = path, _walk([path])
    elif path.exists():
        return FileListing(path.parent, [path])
    else:
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = str(path.relative_to(root))
        matches = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207  (It skips hidden files.)
        if not matches:
            cause = "no file matches" if _WILDCARD.search(pattern) else "no such file or folder"
            raise UserError(f"{redact(location)}: {cause}.")
        found = _walk([root / match for match in matches])
    videos, stills = set(), set()
    for count, file in enumerate(found, 1):
        if count > MAX_FILES:
            raise UserError(f"{location} holds more than {MAX_FILES:,} files. Give a part of it at a time.")
        if file.suffix.lower() in _VIDEO_SUFFIXES and not file.name.endswith(ANNOTATED_SUFFIX):
            videos.add(file)
        elif file.suffix.lower() in STILL_SUFFIXES:
            stills.add(file)
    if not (videos or stills):
        raise UserError(f"{location} holds no video files, and no pictures.")
    from natsort import natsorted, ns  # noqa: PLC0415  (slow to import, and only folders need it)

    return FileListing(root, natsorted(videos or stills, alg=ns.PATH | ns.IGNORECASE), are_stills=not videos)


def _walk(starts: list[Path]) -> Iterator[Path]:
    """Yields the files at or under `starts`, except hidden ones. Follows links, but no folder twice."""

    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot list the folder {error.filename}: {error.strerror}.")

    seen = set()
    for start in starts:
        if not start.is_dir():
            yield start
            continue
        for folder, folders, files in os.walk(start, onerror=refuse, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not _SYSTEM_FOLDER.fullmatch(name))
            yield from (Path(folder, name) for name in files if not name.startswith("."))
