"""A small data set of the patches, written in each format as people's tools write it."""

import json
from pathlib import Path

import cv2

from tests.support.patches import BLUE_BOX, HEIGHT, WIDTH, picture, red_box

NAMES = ["blue", "red"]


def objects(frame):
    """Returns the name and the corners, in pixels, of each patch in a frame."""
    return [("blue", tuple(BLUE_BOX)), ("red", tuple(red_box(frame)))]


def write(path, content):
    """Writes text or bytes, and makes any folders that are missing."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_image(path, frame=0):
    write(path, cv2.imencode(Path(path).suffix, picture(frame)[..., ::-1])[1].tobytes())


def voc_text(items, size=(WIDTH, HEIGHT)):
    """Returns a VOC file for these objects. Each is a name, a box and optionally more XML."""
    rows = [f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>"]
    for name, box, *more in items:
        sides = "".join(
            f"<{tag}>{value}</{tag}>"
            for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        )
        rows.append(f"<object><name>{name}</name>{''.join(more)}<bndbox>{sides}</bndbox></object>")
    return "\n".join([*rows, "</annotation>"])


def yolo_text(items):
    """Returns a YOLO label file for these pairs of name and box."""
    return "\n".join(
        f"{NAMES.index(name)} {(left + right) / 2 / WIDTH} {(top + bottom) / 2 / HEIGHT} "
        f"{(right - left) / WIDTH} {(bottom - top) / HEIGHT}"
        for name, (left, top, right, bottom) in items
    )


def write_voc(images, labels, frames):
    """Writes these frames into the folder `images`, and their XML files into `labels`."""
    for frame in frames:
        write_image(f"{images}/{frame}.png", frame)
        write(f"{labels}/{frame}.xml", voc_text(objects(frame)))


def write_yolo(images, labels, frames):
    """Writes these frames into the folder `images`, and their text files into `labels`."""
    for frame in frames:
        write_image(f"{images}/{frame}.png", frame)
        write(f"{labels}/{frame}.txt", yolo_text(objects(frame)))


def write_coco(images, file, frames, prefix="", encoding="utf-8", label=objects):
    """Writes these frames into the folder `images`, and the objects that `label` gives into a COCO file.

    IDs start at 0, and the first category is unused, as Roboflow writes them.
    """
    names = ["patches", *(name for name, _ in label(0))]
    content = {
        "images": [],
        "annotations": [],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names)],
    }
    for frame in frames:
        write_image(f"{images}/{frame}.png", frame)
        content["images"].append(
            {"id": frame, "file_name": f"{prefix}{frame}.png", "width": WIDTH, "height": HEIGHT}
        )
        content["annotations"] += [
            {
                "image_id": frame,
                "category_id": names.index(name),
                "bbox": [left, top, right - left, bottom - top],
            }
            for name, (left, top, right, bottom) in label(frame)
        ]
    write(file, json.dumps(content).encode(encoding))
