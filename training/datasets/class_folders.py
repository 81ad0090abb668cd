"""Reads a classifier's data set: a folder of pictures for each class, perhaps within one for each split."""

import hashlib
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import joblib
from natsort import natsorted, ns

from tracklane.engines.detector import Pixels, read_picture
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size, plain_label
from tracklane.training.datasets.files import IMAGE_SUFFIXES, NO_SPLIT, Folder, is_hidden, split_pattern
from tracklane.training.progress import progress

log = logging.getLogger(__name__)

_SUFFIXES = (*IMAGE_SUFFIXES, ".gif", ".avif", ".heic", ".heif")
"""OpenCV may not read the last few. They are tried, so that none is left out without a word."""
_SPLIT_NAME = "|".join(split_pattern(split).removeprefix("(?i)") for split in ("train", "val", "test"))
_LAYOUT = "It needs a folder for each class, such as car/1.jpg and bus/1.jpg, or train/car/1.jpg."


class ClassPicture(NamedTuple):
    """A picture of one object, and its class."""

    path: Path
    label: str
    size: Size
    digest: bytes
    """A hash of its pixels, which finds copies."""

    def read(self) -> Pixels:
        """Decodes the upright picture, as uint8 RGB (height, width, 3)."""
        return read_picture(self.path)


class ClassFolders:
    """A data set of class folders. Pictures in a class's own sub-folders belong to that class."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise UserError(f"{path} is a file, and a classifier's data is a folder. {_LAYOUT}")
        self._path = path
        self._splits = _find_splits(path, Folder(path).files(*_SUFFIXES))
        self._spellings: dict[str, str] = {}

    def choose(self, wanted: Sequence[str]) -> str | None:
        """Returns the data set's own name for the first of the `wanted` splits that it has, if any."""
        matching = (
            name for split in wanted for name in self._splits if re.fullmatch(split_pattern(split), name)
        )
        return next(matching, None)

    def read(self, split: str | None, usual: Sequence[str] = ("val", "test")) -> list[ClassPicture]:
        """Returns a split's readable pictures, in the natural order of their names: 2.jpg before 10.jpg.

        Without `split`, it reads the only split there is, or else the first of `usual` that there is.
        """
        only = next(iter(self._splits)) if len(self._splits) == 1 and not split else None
        if not (name := only or self.choose([split] if split else usual)):
            raise UserError(
                f"{self._path} has no split {split or usual[0]!r}. "
                f"Choose with --split among: {', '.join(self._splits)}."
            )
        root, files = self._splits[name]
        by_folder = _by_subfolder(root, files)
        if not by_folder or all(map(_is_split_name, by_folder)):
            raise UserError(f"{root} has no class folders with pictures. {_LAYOUT}")
        _warn("Pictures that are in no class folder", [file for file in files if file.parent == root])
        folders = (each for each in sorted(root.iterdir()) if each.is_dir() and not is_hidden(each.name))
        _warn("Folders without pictures", [each for each in folders if each.name not in by_folder])

        labels = {
            file: self._label(root / folder) for folder in sorted(by_folder) for file in by_folder[folder]
        }
        paths = natsorted(sorted(labels), alg=ns.PATH | ns.IGNORECASE)
        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            results = list(progress(pool.map(_inspect, paths, map(labels.get, paths)), "Reading", len(paths)))
        _warn(
            "Pictures that cannot be read", [path for path, ok in zip(paths, results, strict=True) if not ok]
        )
        pictures = [picture for picture in results if picture]
        if not pictures:
            raise UserError(f"{root} has no picture that can be read.")
        log.info(
            "%s: %d pictures of %d classes.", name, len(pictures), len({each.label for each in pictures})
        )
        return pictures

    def _label(self, folder: Path) -> str:
        """Returns a folder's class as it was first spelled, so that names that differ in case are one."""
        label = unicodedata.normalize("NFC", folder.name).strip()  # macOS stores accents apart.
        if not label or not label.replace("\N{NO-BREAK SPACE}", " ").isprintable():
            raise UserError(f"The name of the folder {str(folder)!r} is not text. Rename it after its class.")
        return self._spellings.setdefault(plain_label(label), label)


def _find_splits(root: Path, files: list[Path]) -> dict[str, tuple[Path, list[Path]]]:
    """Returns each split's folder and pictures, by its name."""
    by_folder = _by_subfolder(root, files)
    # A train is also a vehicle, so a name alone does not make a split.
    nested = {name for name, own in by_folder.items() if any(file.parent != root / name for file in own)}
    splits = sorted(filter(_is_split_name, by_folder))
    if nested.intersection(splits) and len(splits) >= min(2, len(by_folder)):
        _warn("Folders that are not splits", [root / name for name in by_folder if name not in splits])
        return {name: (root / name, by_folder[name]) for name in splits}
    if len(by_folder) == 1 and nested:  # An archive is often unpacked into a folder of its own name.
        [(name, own)] = by_folder.items()
        if name == root.resolve().name or all(map(_is_split_name, _by_subfolder(root / name, own))):
            return _find_splits(root / name, own)
    return {NO_SPLIT: (root, files)}


def _is_split_name(name: str) -> bool:
    return bool(re.fullmatch(_SPLIT_NAME, name, re.IGNORECASE))


def _by_subfolder(root: Path, files: list[Path]) -> dict[str, list[Path]]:
    """Groups files by the name of the sub-folder of `root` that they are in or below."""
    groups = defaultdict[str, list[Path]](list)
    for file in files:
        if file.parent != root:
            groups[file.parts[len(root.parts)]].append(file)
    return groups


def _inspect(path: Path, label: str) -> ClassPicture | None:
    """Decodes a picture, so that a damaged one cannot stop a training halfway. Returns None for such."""
    try:
        pixels = read_picture(path) if path.is_file() else None
    except (UserError, OSError):
        pixels = None
    if pixels is None:
        return None
    return ClassPicture(path, label, Size(*pixels.shape[:2]), hashlib.sha256(pixels.tobytes()).digest())


def _warn(what: str, paths: Sequence[Path]) -> None:
    if paths:
        log.warning("%s are left out: %d, such as %r.", what, len(paths), str(paths[0]))
