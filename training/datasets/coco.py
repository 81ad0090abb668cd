"""Reads and writes COCO JSON, as COCO itself, Roboflow, CVAT and FiftyOne lay it out."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from tracklane.engines.errors import UserError
from tracklane.engines.files import write_atomically
from tracklane.engines.manifest import Size
from tracklane.training.datasets.cleaning import LabelCleaner, RawAnnotation
from tracklane.training.datasets.files import Folder, SplitReaders, read_text
from tracklane.training.datasets.images import Annotation, LabelledImage

MAX_JSON_BYTES = 2 * 2**30
_MAX_FOLDER_DEPTH = 2
_MAX_SNIFFED_BYTES = 4 * 2**20
"""A JSON file larger than this is assumed to be COCO labels, without being read."""
_OTHER_TASKS = re.compile("captions|keypoints|panoptic|stuff|image_info")
"""Words in the paths of COCO's files that are not for detection."""
_Id = int | str


class _CocoImage(Struct):
    """An entry of `images`. Its sides are 0 if the file does not state them."""

    id: _Id
    file_name: str
    width: int = 0
    height: int = 0

    @property
    def stated_size(self) -> Size | None:
        return Size(self.height, self.width) if min(self.height, self.width) > 0 else None


class _CocoAnnotation(Struct):
    """An entry of `annotations`."""

    image_id: _Id
    category_id: _Id
    bbox: tuple[float, float, float, float]
    """Left, top, width and height, in pixels."""
    area: float | None = None
    iscrowd: bool | float | None = None


class _CocoCategory(Struct):
    """An entry of `categories`."""

    id: _Id
    name: str


class _CocoFile(Struct):
    """The parts of a COCO file that detection needs."""

    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


def find_files(folder: Folder) -> list[Path]:
    """Returns the JSON files near the top of a folder that seem to be COCO labels for detection."""
    found = []
    for file in folder.files(".json"):
        relative = file.relative_to(folder.path)
        near_top = len(relative.parent.parts) <= _MAX_FOLDER_DEPTH
        if near_top and not _OTHER_TASKS.search(str(relative)) and _may_be_coco(file):
            found.append(file)
    return found


def splits(files: Sequence[Path], root: Path) -> SplitReaders:
    """Makes a split of each file, named by its path from `root`."""
    return {str(file.relative_to(root)): functools.partial(_read_split, file) for file in files}


def write(file: Path, images: Sequence[LabelledImage], classes: Sequence[str], description: str) -> None:
    """Writes the labels of these classes as COCO JSON. The images belong in a folder `images` beside it."""
    category_ids = {name: number for number, name in enumerate(classes, 1)}
    coco_images = []
    annotations: list[dict[str, object]] = []
    for image_id, image in enumerate(images, 1):
        coco_images.append(
            _CocoImage(
                id=image_id, file_name=image.path.name, width=image.size.width, height=image.size.height
            )
        )
        for item in image.annotations:
            if item.label not in category_ids:
                continue
            left, top, right, bottom = item.box
            width, height = round(right - left, 2), round(bottom - top, 2)
            annotation = _CocoAnnotation(
                image_id=image_id,
                category_id=category_ids[item.label],
                bbox=(left, top, width, height),
                area=round(width * height, 2),
                iscrowd=int(item.crowd),
            )
            annotations.append({"id": len(annotations) + 1, **msgspec.structs.asdict(annotation)})
    content = {
        "info": {"description": description},
        "images": coco_images,
        "annotations": annotations,
        "categories": [_CocoCategory(number, name) for name, number in category_ids.items()],
    }
    write_atomically(file, msgspec.json.format(msgspec.json.encode(content), indent=1))


def _may_be_coco(file: Path) -> bool:
    """Tells a COCO file from the small JSON files that labelling tools leave about."""
    if file.stat().st_size > _MAX_SNIFFED_BYTES:
        return True
    return b'"images"' in file.read_bytes().replace(b"\0", b"")  # Without its zeros, UTF-16 matches too.


def _read_split(file: Path, cleaner: LabelCleaner) -> list[LabelledImage]:
    try:
        content = msgspec.json.decode(read_text(file, MAX_JSON_BYTES), type=_CocoFile, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{file} is not COCO JSON: {error}.") from None
    # IDs are compared as text, since some tools write one ID as a number here and as a string there.
    labels = {str(category.id): category.name for category in content.categories}
    by_image: dict[str, list[RawAnnotation]] = {str(image.id): [] for image in content.images}
    if len(by_image) < len(content.images) or len(labels) < len(content.categories):
        raise UserError(f"{file} gives one ID to two images or categories.")
    for number, item in enumerate(content.annotations, 1):
        location = f"{file}, annotation {number}"
        if str(item.image_id) not in by_image or str(item.category_id) not in labels:
            raise UserError(f"{location} has an image or category that is not listed.")
        left, top, width, height = item.bbox
        annotation = Annotation(
            label=labels[str(item.category_id)],
            box=(left, top, left + width, top + height),
            crowd=bool(item.iscrowd),
            area=item.area or None,
        )
        by_image[str(item.image_id)].append((location, annotation))
    paths = _find_images(file, [Path(image.file_name.replace("\\", "/")) for image in content.images])
    return [
        cleaner.clean(path, by_image[str(image.id)], image.stated_size)
        for image, path in zip(content.images, paths, strict=True)
    ]


def _find_images(file: Path, names: list[Path]) -> list[Path]:
    """Finds the images that a COCO file names, in the first usual folder that has them all."""
    here = file.absolute().parent
    split = file.stem.rpartition("_")[2]  # `val2017`, for instances_val2017.json.
    subfolders = (split, f"images/{split}", f"{split}/images", "", "images", "Images", "data", "JPEGImages")
    folders = [base / name for base in (here, here.parent) for name in subfolders if (base / name).is_dir()]
    spellings = [names]
    # A tool may have written paths of the machine that it ran on, of which only the last part still holds.
    base_names = [Path(name.name) for name in names]
    if len(set(base_names)) == len(set(names)):
        spellings.append(base_names)
    fewest_missing = names
    for spelled in spellings:
        for folder in folders:
            missing = [name for name in spelled if not (folder / name).is_file()]
            if not missing:
                return [folder / name for name in spelled]
            fewest_missing = min(fewest_missing, missing, key=len)
    raise UserError(
        f"{len(fewest_missing)} of the {len(names)} images of {file} are missing, "
        f"such as {fewest_missing[0]}. Put them beside it, or in a folder named images."
    )
