"""`tracklane detect` on still images."""

import json
from pathlib import Path

import cv2
from PIL import Image

from tests.support.commands import tracklane
from tests.support.patches import overlap, picture, red_box


def test_boxes_are_printed_and_drawn_and_nothing_is_overwritten(patch_model):
    Path("other").mkdir()
    Image.fromarray(picture(0)).save("a.png")
    Image.fromarray(picture(50)).save("other/a.png")
    original = Path("a.png").read_bytes()
    done = tracklane(
        "detect", "a.png", "other/a.png", "--model", patch_model.folder, "--classes", "red", "--out", "."
    )

    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert Path("a.png").read_bytes() == original
    for result, frame in zip(results, (0, 50), strict=True):
        (red,) = result["objects"]
        assert overlap(red["box"], red_box(frame)) > 0.9
        changed = (cv2.imread(result["drawn"]) != cv2.imread(result["image"])).any(axis=-1)
        left, top, right, bottom = map(round, red["box"])
        assert (
            changed[top:bottom, left].all() and not changed[top + 5 : bottom - 5, left + 5 : right - 5].any()
        )


def test_a_photo_is_turned_upright_first(patch_model):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(picture(0)).transpose(Image.Transpose.ROTATE_90).save("phone.jpg", exif=exif)
    result = json.loads(
        tracklane("detect", "phone.jpg", "--model", patch_model.folder, "--classes", "red").stdout
    )

    assert overlap(result["objects"][0]["box"], red_box(0)) > 0.9
    assert Path(result["drawn"]).parts[0] == "runs"
