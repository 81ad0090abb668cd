"""Finds a data set's files and the splits that they belong to, and reads them within limits."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.engines.text import decode_text
from tracklane.training.datasets.cleaning import LabelCleaner
from tracklane.training.datasets.images import LabelledImage

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".jfif", ".ppm", ".pgm")
MAX_FILES = 5_000_000
MAX_FOLDER_DEPTH = 8
MAX_TEXT_BYTES = 64 * 2**20
NO_SPLIT = "all"
"""The name of the split of files that are in no folder named after one."""
_SPLIT_SPELLINGS = {
    "train": "train(ing)?",
    "val": "val(id|idation)?",
    "test": "test(ing)?",
    "trainval": "trainval",
}

SplitReaders = dict[str, Callable[[LabelCleaner], list[LabelledImage]]]
"""For the name of each split of a data set, a function that reads its labels."""


class MissingSplit(UserError):
    """A split cannot be found, or its name fits several."""


def split_pattern(split: str) -> str:
    """Returns a regular expression for a split's name as a word, in any case and any usual spelling."""
    known = (pattern for pattern in _SPLIT_SPELLINGS.values() if re.fullmatch(pattern, split, re.IGNORECASE))
    return f"(?i)(?<![a-z]){next(known, re.escape(split))}(?![a-z])"


def is_hidden(folder_name: str) -> bool:
    """Returns whether a folder is hidden, or holds the metadata or thumbnails of an archiver or a NAS."""
    return folder_name.startswith((".", "__MACOSX", "@eaDir"))


class Folder:
    """An index of the files in and below a folder, except hidden ones. Links are followed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_suffix = defaultdict[str, list[Path]](list)
        visited = set()
        count = 0
        for root, subfolders, names in os.walk(path, followlinks=True):
            here = Path(root)
            visited.add(here.resolve())
            count += len(names)
            if count > MAX_FILES:
                raise UserError(f"{path} holds more than {MAX_FILES:,} files.")
            depth = len(here.parts) - len(path.parts)
            subfolders[:] = [
                name
                for name in sorted(subfolders)
                if depth < MAX_FOLDER_DEPTH and not is_hidden(name) and (here / name).resolve() not in visited
            ]
            for name in sorted(names):
                if not name.startswith("."):
                    file = here / name
                    self._by_suffix[file.suffix.lower()].append(file)

    def files(self, *suffixes: str) -> list[Path]:
        """Returns the files that have one of these lower-case suffixes, in any letter case."""
        return [file for suffix in suffixes for file in self._by_suffix[suffix]]

    def split_of(self, subfolder: Path) -> str:
        """Returns the split that the innermost folder of a path is named after, or `NO_SPLIT`."""
        for part in reversed(subfolder.relative_to(self.path).parts):
            for split in _SPLIT_SPELLINGS:
                if re.search(split_pattern(split), part):
                    return split
        return NO_SPLIT

    def group_by_split(self, files: Iterable[Path]) -> dict[str, list[Path]]:
        groups = defaultdict[str, list[Path]](list)
        split_by_folder: dict[Path, str] = {}
        for file in files:
            if file.parent not in split_by_folder:
                split_by_folder[file.parent] = self.split_of(file.parent)
            groups[split_by_folder[file.parent]].append(file)
        return groups


def check_size(path: Path, max_bytes: int) -> None:
    if path.stat().st_size > max_bytes:
        raise UserError(f"{path} is larger than {max_bytes // 2**20} MB.")


def read_bytes(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> bytes:
    check_size(path, max_bytes)
    return path.read_bytes()


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    try:
        return decode_text(read_bytes(path, max_bytes))
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 or UTF-16 text.") from None


def read_rows(path: Path) -> list[tuple[int, str]]:
    """Returns a text file's stripped lines with their numbers, from 1, except empty lines and comments."""
    rows = enumerate((line.strip() for line in read_text(path).splitlines()), 1)
    # Spreadsheets write an empty row as separators, and DOS ends a file with Ctrl-Z.
    return [(number, row) for number, row in rows if row.strip(",;\x1a") and not row.startswith("#")]
