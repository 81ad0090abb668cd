"""Pascal VOC: an XML file for each image. Splits are the lists in ImageSets, or else folders."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lxml import etree

from engines.errors import UserError
from engines.manifest import Size
from training.datasets.files import IMAGE_SUFFIXES, MOST_TEXT_BYTES, Folder, Splits, read_rows
from training.datasets.images import Annotation, LabelledImage, Tally

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}

_ByStem = dict[str, list[Path]]


def splits(folder: Folder) -> Splits:
    labels, images = folder.files(".xml"), _by_stem(folder.files(*IMAGE_SUFFIXES))
    if not any(file.stem.lower() in images for file in labels) and not any(map(_looks_like_voc, labels[:20])):
        return {}
    lists = [file for file in folder.files(".txt") if _listed_root(file)]
    groups = _by_stem([file for file in lists if "_" not in file.stem] or lists)  # Not `bird_train.txt`.
    if groups:
        return {
            name: functools.partial(_read_listed, files, labels, images) for name, files in groups.items()
        }
    return {name: functools.partial(_read, files, images) for name, files in folder.by_split(labels).items()}


def _looks_like_voc(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"<annotation>" in stream.read(4096)


def _by_stem(files: Sequence[Path]) -> _ByStem:
    found = defaultdict(list)
    for file in files:
        found[file.stem.lower()].append(file)
    return dict(found)


def _listed_root(file: Path) -> Path | None:
    """The folder whose images this file lists, if it is one of ImageSets."""
    inner = file.parent.parent if file.parent.name.lower() == "main" else file.parent
    return inner.parent if inner.name.lower() == "imagesets" else None


def _read_listed(lists: list[Path], labels: list[Path], images: _ByStem, tally: Tally) -> list[LabelledImage]:
    by_stem, files = _by_stem(labels), []
    for listing in lists:
        for line, row in read_rows(listing):
            name = Path(row.strip('",;').replace("\\", "/"))
            spellings = (name.name, name.stem, Path(row.split()[0]).stem)
            if not (named := next(filter(None, (by_stem.get(each.lower()) for each in spellings)), None)):
                raise UserError(f"{listing}, line {line}: there is no XML file for {row!r}.")
            files.append(_nearest(named, listing, f"{listing}, line {line}"))
    return _read(list(dict.fromkeys(files)), images, tally)


def _nearest(candidates: list[Path], file: Path, place: str) -> Path:
    """Of files of one name, that whose folders are most like `file`'s. VOC's masks have the same names."""

    def likeness(other: Path) -> tuple[int, bool]:
        return len({*other.parent.parts} & {*file.parent.parts}), "images" in other.parent.name.lower()

    first, *others = sorted(candidates, key=likeness, reverse=True)
    if others and likeness(others[0]) == likeness(first):
        raise UserError(f"{place} could mean {first} or {others[0]}.")
    return first


def _read(files: list[Path], images: _ByStem, tally: Tally) -> list[LabelledImage]:
    return [_read_one(file, images, tally) for file in files]


def _read_one(file: Path, images: _ByStem, tally: Tally) -> LabelledImage:
    if file.stat().st_size > MOST_TEXT_BYTES:
        raise UserError(f"{file} is larger than {MOST_TEXT_BYTES // 2**20} MB.")
    try:
        root = etree.fromstring(file.read_bytes().lstrip(), etree.XMLParser(resolve_entities=False))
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
    if not (named := images.get(file.stem.lower()) or images.get(stated.stem.lower())):
        raise UserError(f"{file} has no image of its name, nor {stated.name!r}.")
    named = [each for each in named if each.name == stated.name] or named
    height, width = (number(root, f"size/{side}", "0") for side in ("height", "width"))
    frame = Size(round(height), round(width)) if 1 <= height < 1e9 and 1 <= width < 1e9 else None
    return tally.labelled(_nearest(named, file, str(file)), map(annotation, root.iterfind("object")), frame)
