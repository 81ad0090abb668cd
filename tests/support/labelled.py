"""A small data set of the patches, written in each format as people's tools write it."""

import json
from pathlib import Path

import cv2

from tests.support.patches import BLUE_BOX, HEIGHT, WIDTH, picture, red_box

NAMES = ["blue", "red"]


def objects(frame):
    return [("blue", tuple(BLUE_BOX)), ("red", tuple(red_box(frame)))]


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_image(path, frame=0):
    write(path, cv2.imencode(Path(path).suffix, picture(frame)[..., ::-1])[1].tobytes())


def voc_text(items, size=(WIDTH, HEIGHT)):
    """An item is a name and a box, and may be followed by more XML."""
    rows = [f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>"]
    for name, box, *more in items:
        sides = "".join(
            f"<{tag}>{value}</{tag}>"
            for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        )
        rows.append(f"<object><name>{name}</name>{''.join(more)}<bndbox>{sides}</bndbox></object>")
    return "\n".join([*rows, "</annotation>"])


def yolo_text(items):
    return "\n".join(
        f"{NAMES.index(name)} {(a + c) / 2 / WIDTH} {(b + d) / 2 / HEIGHT} "
        f"{(c - a) / WIDTH} {(d - b) / HEIGHT}"
        for name, (a, b, c, d) in items
    )


def write_voc(images, labels, frames):
    for frame in frames:
        write_image(f"{images}/{frame}.png", frame)
        write(f"{labels}/{frame}.xml", voc_text(objects(frame)))


def write_yolo(images, labels, frames):
    for frame in frames:
        write_image(f"{images}/{frame}.png", frame)
        write(f"{labels}/{frame}.txt", yolo_text(objects(frame)))


def write_coco(images, file, frames, prefix="", encoding="utf-8", label=objects):
    """IDs start at 0, and the first category is unused, as Roboflow writes them."""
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
            {"image_id": frame, "category_id": names.index(name), "bbox": [a, b, c - a, d - b]}
            for name, (a, b, c, d) in label(frame)
        ]
    write(file, json.dumps(content).encode(encoding))
