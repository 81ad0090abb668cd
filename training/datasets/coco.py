"""COCO JSON, as COCO itself, Roboflow, CVAT and FiftyOne lay it out."""

import json
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from engines.errors import UserError
from engines.manifest import Size
from training.datasets import Annotation, LabelledImage

MAX_JSON_BYTES = 2 * 2**30
_OTHER_TASKS = re.compile("captions|keypoints|panoptic|stuff|image_info")
_Id = int | str


class _Image(Struct):
    id: _Id
    file_name: str
    width: int = 0
    height: int = 0


class _Annotation(Struct):
    image_id: _Id
    category_id: _Id
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: bool | float | None = None


class _Category(Struct):
    id: _Id
    name: str


class _File(Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(path: Path, split: str | None = None) -> list[LabelledImage]:
    """`path` is the JSON file, or a folder with such files, of which `split` chooses one."""
    file = _choose_file(path, split) if path.is_dir() else path
    content = _parse(file)
    labels = {str(category.id): category.name for category in content.categories}
    annotations: dict[str, list[Annotation]] = {str(image.id): [] for image in content.images}
    if len(annotations) < len(content.images) or len(labels) < len(content.categories):
        raise UserError(f"{file} gives one ID to two images or categories.")
    for number, item in enumerate(content.annotations, 1):
        if str(item.image_id) not in annotations or str(item.category_id) not in labels:
            raise UserError(f"In {file}, annotation {number} has an image or category that is not listed.")
        area = item.area or item.bbox[2] * item.bbox[3]
        annotation = Annotation(labels[str(item.category_id)], item.bbox, area, bool(item.iscrowd))
        annotations[str(item.image_id)].append(annotation)
    if not content.annotations:
        raise UserError(f"{file} has no annotations.")
    paths = _find_images(file, [Path(image.file_name.replace("\\", "/")) for image in content.images])
    return [
        LabelledImage(
            found, Size(image.height, image.width) if image.width else None, annotations[str(image.id)]
        )
        for image, found in zip(content.images, paths, strict=True)
    ]


def _parse(file: Path) -> _File:
    if file.stat().st_size > MAX_JSON_BYTES:
        raise UserError(f"{file} is larger than {MAX_JSON_BYTES // 2**30} GB.")
    data = file.read_bytes()
    try:
        return msgspec.json.decode(data.decode(json.detect_encoding(data)), type=_File, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UserError(f"{file} is not COCO JSON: {error}.") from None


def _choose_file(folder: Path, split: str | None) -> Path:
    found = (
        file for pattern in ("*.[jJ][sS][oO][nN]", "*/*.[jJ][sS][oO][nN]") for file in folder.glob(pattern)
    )
    names = sorted(str(file.relative_to(folder)) for file in found if not file.name.startswith("."))
    if not (names := [name for name in names if not _OTHER_TASKS.search(name)]):
        raise UserError(f"{folder} holds no COCO JSON file, in itself or in a folder within it.")
    if len(names) == 1 and not split:
        return folder / names[0]
    for wanted in [split] if split else ["val", "test"]:
        word = "val(id|idation)?" if re.fullmatch("val(id|idation)?", wanted, re.I) else re.escape(wanted)
        if fitting := [name for name in names if re.search(f"(?<![a-z]){word}(?![a-z])", name, re.I)]:
            if len(fitting) == 1:
                return folder / fitting[0]
            break
    problem = f"no single split {split!r}" if split else "several JSON files"
    raise UserError(f"{folder} has {problem}. Choose with --split, or give one of: {', '.join(names[:8])}.")


def _find_images(file: Path, names: list[Path]) -> list[Path]:
    here, split = file.absolute().parent, file.stem.rpartition("_")[2]
    places = (split, f"images/{split}", f"{split}/images", "", "images", "Images", "data", "JPEGImages")
    folders = [
        folder for base in (here, here.parent) for place in places if (folder := base / place).is_dir()
    ]
    fewest_missing = names
    # A tool may have written paths of the machine that it ran on, of which only the last part still holds.
    for spelled in (names, [Path(name.name) for name in names]):
        for folder in folders if len(set(spelled)) == len(set(names)) else ():
            if not (missing := [name for name in spelled if not (folder / name).is_file()]):
                return [folder / name for name in spelled]
            fewest_missing = min(fewest_missing, missing, key=len)
    raise UserError(
        f"{len(fewest_missing)} of the {len(names)} images of {file} are missing, "
        f"such as {fewest_missing[0]}. Put them beside it, or in a folder named images."
    )
