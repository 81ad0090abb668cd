"""Reads Pascal VOC, which has an XML file for each image. Splits are the lists in ImageSets, or folders."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lxml import etree

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training.datasets.cleaning import LabelCleaner, RawAnnotation
from tracklane.training.datasets.files import (
    IMAGE_SUFFIXES,
    NO_SPLIT,
    Folder,
    SplitReaders,
    read_bytes,
    read_rows,
)
from tracklane.training.datasets.images import Annotation, LabelledImage

_BOOLEANS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_MAX_SNIFFED_FILES = 100
"""How many of a folder's XML files are examined before concluding that it has no VOC labels."""
_MAX_STATED_SIDE = 1e9

_Element = Any
"""An lxml element, for which there are no type stubs."""


class _StemIndex:
    """Files by their names without the suffix, in any letter case. One name may recur in many folders."""

    def __init__(self, folder: Folder, files: Sequence[Path]) -> None:
        self._split_of = functools.cache(folder.split_of)
        self._files = defaultdict[tuple[Path | None, str], list[Path]](list)
        for file in files:
            for scope in _scopes(file):
                self._files[scope, file.stem.lower()].append(file)

    def find_near(self, file: Path, stem: str) -> list[Path]:
        """Returns the files named `stem` that lie nearest to `file` (see `_scopes`), except other splits'."""
        split = self._split_of(file.parent)
        for scope in _scopes(file):
            found = self._files.get((scope, stem.lower()), [])
            if split != NO_SPLIT:
                found = [other for other in found if self._split_of(other.parent) in (split, NO_SPLIT)]
            if found:
                return found
        return []


def _scopes(file: Path) -> tuple[Path | None, ...]:
    """Returns the ever wider scopes in which to look for the image or XML file that goes with `file`.

    They are its folder, that folder's parent (for the sibling folders), and None for anywhere.
    """
    return file.parent, file.parent.parent, None


def splits(folder: Folder) -> SplitReaders:
    """Returns the splits of the VOC labels in a folder. There are none if it has no such labels."""
    xml_files = folder.files(".xml")
    if not any(map(_looks_like_voc, xml_files[:_MAX_SNIFFED_FILES])):
        return {}
    images = _StemIndex(folder, folder.files(*IMAGE_SUFFIXES))
    if image_sets := _find_image_sets(folder):
        labels = _StemIndex(folder, xml_files)
        return {
            name: functools.partial(_read_image_sets, lists, labels, images)
            for name, lists in image_sets.items()
        }
    groups = folder.group_by_split(xml_files)
    return {name: functools.partial(_read_files, files, images) for name, files in groups.items()}


def _looks_like_voc(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(4096)
    return b"<annotation" in start.replace(b"\0", b"").lower()  # Without its zeros, UTF-16 matches too.


def _find_image_sets(folder: Folder) -> dict[str, list[Path]]:
    """Returns the lists of images in ImageSets and ImageSets/Main, by the name of their split."""
    lists = []
    for file in folder.files(".txt"):
        parent = file.parent.parent if file.parent.name.lower() == "main" else file.parent
        if parent.name.lower() == "imagesets":
            lists.append(file)
    for_all_classes = [file for file in lists if "_" not in file.stem]  # Unlike `bird_train.txt`.
    by_split = defaultdict(list)
    for file in for_all_classes or lists:
        by_split[file.stem.lower()].append(file)
    return by_split


def _read_image_sets(
    lists: list[Path], labels: _StemIndex, images: _StemIndex, cleaner: LabelCleaner
) -> list[LabelledImage]:
    files = [
        _listed_xml_file(row, image_set, f"{image_set}, line {line}", labels)
        for image_set in lists
        for line, row in read_rows(image_set)
    ]
    return _read_files(list(dict.fromkeys(files)), images, cleaner)


def _listed_xml_file(row: str, image_set: Path, location: str, labels: _StemIndex) -> Path:
    """Finds the XML file for a row of an image set: a bare name, a path, or either with more columns."""
    path = Path(row.strip('",;').replace("\\", "/"))
    first_column = Path(row.split()[0])
    for stem in (path.name, path.stem, first_column.stem):
        if candidates := labels.find_near(image_set, stem):
            return _closest(candidates, image_set, location)
    raise UserError(f"{location}: there is no XML file for {row!r}.")


def _closest(candidates: list[Path], file: Path, location: str) -> Path:
    """Picks among files of one name the one whose folders are most like `file`'s. A tie is refused."""

    def closeness(other: Path) -> tuple[int, bool]:
        shared_folders = set(other.parent.parts) & set(file.parent.parts)
        # VOC's masks have the same names as its images, in a folder beside theirs.
        return len(shared_folders), "images" in other.parent.name.lower()

    first, *others = sorted(candidates, key=closeness, reverse=True)
    if others and closeness(others[0]) == closeness(first):
        raise UserError(f"{location} could mean {first} or {others[0]}.")
    return first


def _read_files(files: list[Path], images: _StemIndex, cleaner: LabelCleaner) -> list[LabelledImage]:
    labelled = []
    for file in files:
        root = _parse(file)
        annotations = (_annotation(file, element) for element in root.iterfind("object"))
        labelled.append(cleaner.clean(_find_image(file, root, images), annotations, _stated_size(file, root)))
    return labelled


def _parse(file: Path) -> _Element:
    """Returns a file's <annotation> element, with all tags in lower case and without namespaces."""
    try:
        root = etree.fromstring(read_bytes(file).lstrip(), etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise UserError(f"{file} is not valid XML: {error.msg}.") from None
    for element in root.iter(etree.Element):
        element.tag = etree.QName(element).localname.lower()
    if root.tag != "annotation":
        raise UserError(f"{file} is not Pascal VOC: it holds <{root.tag}>, and not <annotation>.")
    return root


def _find_image(file: Path, root: _Element, images: _StemIndex) -> Path:
    """Returns the path of the image that an XML file labels."""
    stated = Path(_text(root, "filename").replace("\\", "/"))
    # People rename files and leave <filename> as it was, so the XML file's own name comes first.
    candidates = images.find_near(file, file.stem) or images.find_near(file, stated.stem)
    if not candidates:
        raise UserError(f"{file} has no image of its name, nor {stated.name!r}.")
    as_stated = [image for image in candidates if image.name == stated.name]
    return _closest(as_stated or candidates, file, str(file))


def _stated_size(file: Path, root: _Element) -> Size | None:
    """Returns the image size that an XML file states. Some tools leave it out, or write zeros."""
    height = _number(file, root, "size/height", default="0")
    width = _number(file, root, "size/width", default="0")
    if 1 <= height < _MAX_STATED_SIDE and 1 <= width < _MAX_STATED_SIDE:
        return Size(round(height), round(width))
    return None


def _annotation(file: Path, element: _Element) -> RawAnnotation:
    """Reads an <object> element."""
    location = f"{file}, line {element.sourceline}"
    left, top, right, bottom = (
        _number(file, element, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = _BOOLEANS.get(_text(element, "difficult").lower())
    if difficult is None:
        raise UserError(f"{location}: difficult is {_text(element, 'difficult')!r}, not 0 or 1.")
    return location, Annotation(_text(element, "name"), (left, top, right, bottom), difficult=difficult)


def _text(parent: _Element, path: str) -> str:
    return str(parent.findtext(path, "")).strip()


def _number(file: Path, parent: _Element, path: str, default: str = "") -> float:
    """Reads the number in a child element, which may have a decimal comma."""
    text = _text(parent, path)
    try:
        return float((text or default).replace(",", "."))
    except ValueError:
        child = parent.find(path)
        line = (parent if child is None else child).sourceline
        raise UserError(f"{file}, line {line}: {path} is {text!r}, not a number.") from None
