"""COCO JSON, as COCO itself, Roboflow, CVAT and FiftyOne lay it out."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from tracklane.engines.errors import UserError
from tracklane.engines.files import write_atomically
from tracklane.engines.manifest import Size
from tracklane.training.datasets.files import Folder, Splits, read_text
from tracklane.training.datasets.images import Annotation, LabelledImage, Tally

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


def files_in(folder: Folder) -> list[Path]:
    near = [file for file in folder.files(".json") if len(file.relative_to(folder.path).parts) <= 3]
    return [
        file
        for file in near
        if not _OTHER_TASKS.search(str(file.relative_to(folder.path))) and _may_be_coco(file)
    ]


def splits(files: Sequence[Path], root: Path) -> Splits:
    return {str(file.relative_to(root)): functools.partial(_read, file) for file in files}


def write(file: Path, images: Sequence[LabelledImage], classes: Sequence[str], description: str) -> None:
    """Objects of other classes are left out. The images belong in a folder `images` beside `file`."""
    numbers = {name: number for number, name in enumerate(classes, 1)}
    annotations: list[dict[str, object]] = []
    for number, image in enumerate(images, 1):
        for label, (left, top, right, bottom), crowd, *_ in image.annotations:
            if label in numbers:
                box = left, top, round(right - left, 2), round(bottom - top, 2)
                item = _Annotation(number, numbers[label], box, round(box[2] * box[3], 2), int(crowd))
                annotations.append({"id": len(annotations) + 1, **msgspec.structs.asdict(item)})
    content = {
        "info": {"description": description},
        "images": [_Image(n, image.path.name, *image.size[::-1]) for n, image in enumerate(images, 1)],
        "annotations": annotations,
        "categories": [_Category(number, name) for name, number in numbers.items()],
    }
    write_atomically(file, msgspec.json.format(msgspec.json.encode(content), indent=1))


def _may_be_coco(file: Path) -> bool:
    """Labelling tools leave small files of their own about."""
    return file.stat().st_size > 2**22 or b'"images"' in file.read_bytes().replace(b"\0", b"")


def _read(file: Path, tally: Tally) -> list[LabelledImage]:
    try:
        content = msgspec.json.decode(read_text(file, MAX_JSON_BYTES), type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{file} is not COCO JSON: {error}.") from None
    labels = {str(category.id): category.name for category in content.categories}
    annotations: dict[str, list[tuple[str, Annotation]]] = {str(image.id): [] for image in content.images}
    if len(annotations) < len(content.images) or len(labels) < len(content.categories):
        raise UserError(f"{file} gives one ID to two images or categories.")
    for number, item in enumerate(content.annotations, 1):
        place, (left, top, width, height) = f"{file}, annotation {number}", item.bbox
        if str(item.image_id) not in annotations or str(item.category_id) not in labels:
            raise UserError(f"{place} has an image or category that is not listed.")
        box = left, top, left + width, top + height
        annotation = Annotation(
            labels[str(item.category_id)], box, bool(item.iscrowd), area=item.area or None
        )
        annotations[str(item.image_id)].append((place, annotation))
    paths = _find_images(file, [Path(image.file_name.replace("\\", "/")) for image in content.images])
    return [
        tally.labelled(
            found,
            annotations[str(image.id)],
            Size(image.height, image.width) if min(image.height, image.width) > 0 else None,
        )
        for image, found in zip(content.images, paths, strict=True)
    ]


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
