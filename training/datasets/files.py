"""Finding a data set's files and splits."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.training.datasets.images import LabelledImage, Tally

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".jfif", ".ppm", ".pgm")
MAX_FILES, MAX_DEPTH, MAX_TEXT_BYTES = 5_000_000, 8, 64 * 2**20
_SPELLINGS = {"train": "train(ing)?", "val": "val(id|idation)?", "test": "test(ing)?", "trainval": "trainval"}

Splits = dict[str, Callable[[Tally], list[LabelledImage]]]
"""What reads each, by its name."""


class MissingSplit(UserError):
    pass


def split_pattern(split: str) -> str:
    usual = (spelling for spelling in _SPELLINGS.values() if re.fullmatch(spelling, split, re.IGNORECASE))
    return f"(?i)(?<![a-z]){next(usual, re.escape(split))}(?![a-z])"


class Folder:
    """The files in and below a folder, but for hidden ones."""

    def __init__(self, path: Path) -> None:
        self.path, self._by_suffix = path, defaultdict[str, list[Path]](list)
        seen, count = set(), 0
        for root, folders, names in os.walk(path, followlinks=True):
            here = Path(root)
            seen.add(here.resolve())
            if (count := count + len(names)) > MAX_FILES:
                raise UserError(f"{path} holds more than {MAX_FILES:,} files.")
            folders[:] = [
                name
                for name in sorted(folders)
                if len(here.parts) - len(path.parts) < MAX_DEPTH
                and not name.startswith((".", "__MACOSX"))
                and (here / name).resolve() not in seen
            ]
            for file in (here / name for name in sorted(names) if not name.startswith(".")):
                self._by_suffix[file.suffix.lower()].append(file)

    def files(self, *suffixes: str) -> list[Path]:
        return [file for suffix in suffixes for file in self._by_suffix[suffix]]

    def split_of(self, folder: Path) -> str:
        """By the innermost folder that is named after one."""
        named = (
            split
            for part in reversed(folder.relative_to(self.path).parts)
            for split in _SPELLINGS
            if re.search(split_pattern(split), part)
        )
        return next(named, "all")

    def by_split(self, files: Iterable[Path]) -> dict[str, list[Path]]:
        groups, known = defaultdict[str, list[Path]](list), dict[Path, str]()
        for file in files:
            if file.parent not in known:
                known[file.parent] = self.split_of(file.parent)
            groups[known[file.parent]].append(file)
        return groups


def read_bytes(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> bytes:
    if path.stat().st_size > most_bytes:
        raise UserError(f"{path} is larger than {most_bytes // 2**20} MB.")
    return path.read_bytes()


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> str:
    data = read_bytes(path, most_bytes)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 or UTF-16 text.") from None


def read_rows(path: Path) -> list[tuple[int, str]]:
    """With their line numbers, but for empty lines and comments."""
    rows = enumerate((line.strip() for line in read_text(path).splitlines()), 1)
    return [(number, row) for number, row in rows if row.strip(",;\x1a") and not row.startswith("#")]
