"""Pascal VOC: an XML file for each image. Splits are the lists in ImageSets, or else folders."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lxml import etree

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training.datasets.files import IMAGE_SUFFIXES, Folder, Splits, read_bytes, read_rows
from tracklane.training.datasets.images import Annotation, LabelledImage, Tally

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class _Named:
    """Files by their names without the suffix, in any letter case. One name may recur in many folders."""

    def __init__(self, folder: Folder, files: Sequence[Path]) -> None:
        self._split_of = functools.cache(folder.split_of)
        self._files = defaultdict[tuple[Path | None, str], list[Path]](list)
        for file in files:
            for within in (file.parent, file.parent.parent, None):
                self._files[within, file.stem.lower()].append(file)

    def near(self, file: Path, stem: str) -> list[Path]:
        """Beside `file`, else in a folder beside its own, else anywhere; but never in another split."""
        split = self._split_of(file.parent)
        for within in (file.parent, file.parent.parent, None):
            named = self._files.get((within, stem.lower()), [])
            if found := [
                each for each in named if split == "all" or self._split_of(each.parent) in (split, "all")
            ]:
                return found
        return []


def splits(folder: Folder) -> Splits:
    labels = folder.files(".xml")
    if not any(map(_looks_like_voc, labels[:100])):
        return {}
    images = _Named(folder, folder.files(*IMAGE_SUFFIXES))
    lists, groups = list(filter(_is_image_set, folder.files(".txt"))), defaultdict(list)
    for file in [file for file in lists if "_" not in file.stem] or lists:  # Not `bird_train.txt`.
        groups[file.stem.lower()].append(file)
    if not groups:
        return {
            name: functools.partial(_read, files, images) for name, files in folder.by_split(labels).items()
        }
    named = _Named(folder, labels)
    return {name: functools.partial(_read_listed, files, named, images) for name, files in groups.items()}


def _looks_like_voc(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"<annotation" in stream.read(4096).replace(b"\0", b"").lower()


def _is_image_set(file: Path) -> bool:
    inner = file.parent.parent if file.parent.name.lower() == "main" else file.parent
    return inner.name.lower() == "imagesets"


def _read_listed(lists: list[Path], labels: _Named, images: _Named, tally: Tally) -> list[LabelledImage]:
    files = []
    for listing in lists:
        for line, row in read_rows(listing):
            name, place = Path(row.strip('",;').replace("\\", "/")), f"{listing}, line {line}"
            spellings = (name.name, name.stem, Path(row.split()[0]).stem)
            if not (named := next(filter(None, (labels.near(listing, each) for each in spellings)), None)):
                raise UserError(f"{place}: there is no XML file for {row!r}.")
            files.append(_nearest(named, listing, place))
    return _read(list(dict.fromkeys(files)), images, tally)


def _nearest(candidates: list[Path], file: Path, place: str) -> Path:
    """Of files of one name, that whose folders are most like `file`'s. VOC's masks have the same names."""

    def likeness(other: Path) -> tuple[int, bool]:
        return len({*other.parent.parts} & {*file.parent.parts}), "images" in other.parent.name.lower()

    first, *others = sorted(candidates, key=likeness, reverse=True)
    if others and likeness(others[0]) == likeness(first):
        raise UserError(f"{place} could mean {first} or {others[0]}.")
    return first


def _read(files: list[Path], images: _Named, tally: Tally) -> list[LabelledImage]:
    return [_read_one(file, images, tally) for file in files]


def _read_one(file: Path, images: _Named, tally: Tally) -> LabelledImage:
    try:
        root = etree.fromstring(read_bytes(file).lstrip(), etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise UserError(f"{file} is not valid XML: {error.msg}.") from None
    for element in root.iter(etree.Element):
        element.tag = etree.QName(element).localname.lower()
    if root.tag != "annotation":
        raise UserError(f"{file} is not Pascal VOC: it holds <{root.tag}>, and not <annotation>.")

    def text(parent: Any, path: str) -> str:
        return str(parent.findtext(path, "")).strip()

    def number(parent: Any, path: str, default: str = "") -> float:
        try:
            return float((text(parent, path) or default).replace(",", "."))
        except ValueError:
            line = (parent if parent.find(path) is None else parent.find(path)).sourceline
            raise UserError(f"{file}, line {line}: {path} is {text(parent, path)!r}, not a number.") from None

    def annotation(item: Any) -> tuple[str, Annotation]:
        place = f"{file}, line {item.sourceline}"
        left, top, right, bottom = (
            number(item, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")
        )
        if (difficult := _FLAGS.get(text(item, "difficult").lower())) is None:
            raise UserError(f"{place}: difficult is {text(item, 'difficult')!r}, not 0 or 1.")
        return place, Annotation(text(item, "name"), (left, top, right, bottom), difficult=difficult)

    # People rename files and leave <filename> as it was, so the XML file's own name comes first.
    stated = Path(text(root, "filename").replace("\\", "/"))
    if not (named := images.near(file, file.stem) or images.near(file, stated.stem)):
        raise UserError(f"{file} has no image of its name, nor {stated.name!r}.")
    named = [each for each in named if each.name == stated.name] or named
    height, width = (number(root, f"size/{side}", "0") for side in ("height", "width"))
    frame = Size(round(height), round(width)) if 1 <= height < 1e9 and 1 <= width < 1e9 else None
    return tally.labelled(_nearest(named, file, str(file)), map(annotation, root.iterfind("object")), frame)
