import json
from pathlib import Path

import cv2
import pytest

from engines.errors import UserError
from tests.support.commands import tracklane
from tests.support.patches import BLUE_BOX, HEIGHT, WIDTH, picture, red_box
from training.datasets.coco import read_coco


def write_data(file, images, prefix="", encoding="utf-8", blue="Blue", shift=0):
    """Four pictures of the patches. IDs start at 0, and one category is unused, as Roboflow writes them."""
    for folder in (Path(file).parent, Path(images)):
        folder.mkdir(parents=True, exist_ok=True)
    content = {"images": [], "annotations": []}
    content["categories"] = [{"id": n, "name": name} for n, name in enumerate(["patches", blue, "red"])]
    for number in range(4):
        cv2.imwrite(f"{images}/{number}.png", picture(10 * number)[..., ::-1])
        content["images"].append(
            {"id": number, "file_name": f"{prefix}{number}.png", "width": WIDTH, "height": HEIGHT}
        )
        for category, (left, top, right, bottom) in ((1, BLUE_BOX), (2, red_box(10 * number))):
            box = [left + shift * (category == 2), top, right - left, bottom - top]
            row = {
                "id": len(content["annotations"]),
                "image_id": number,
                "category_id": category,
                "bbox": box,
            }
            content["annotations"].append(row)
    Path(file).write_bytes(json.dumps(content).encode(encoding))


def evaluate(model, data):
    done = tracklane("eval", model.folder, "--data", data, "--json")
    return json.loads(done.stdout), done.stderr


def test_right_boxes_score_1_and_shifted_or_unknown_ones_less(patch_model):
    write_data("right/a.json", "right")
    figures, _ = evaluate(patch_model, "right")
    assert (
        figures["ap50"] == 1
        and figures["ap"] > 0.85
        and figures["images"] == 4
        and figures["ap_small"] is None
    )
    write_data("shifted/a.json", "shifted", shift=24)
    figures, _ = evaluate(patch_model, "shifted/a.json")
    assert (figures["ap50"], figures["ap75"]) == (1, 0.5)
    write_data("other/a.json", "other", blue="teal")
    figures, warning = evaluate(patch_model, "other")
    assert figures["ap50"] == 0.5 and "no class 'teal'" in warning


def test_yolox_nano_scores_about_its_published_ap(shared_data, yolox):
    assert 0.25 < evaluate(yolox, shared_data / "coco")[0]["ap"] < 0.4


@pytest.mark.parametrize(
    ("file", "images", "decoy", "options"),
    [
        ("d/annotations/instances_val2017.json", "d/val2017", "d/annotations/captions_val2017.json", {}),
        ("d/annotations/instances_val.json", "d/images/val", "d/annotations/instances_train.json", {}),
        ("d/valid/_annotations.coco.json", "d/valid", "d/test/_annotations.coco.json", {}),
        ("d/annotations/instances_default.json", "d/images/default", None, {"encoding": "utf-8-sig"}),
        ("d/labels.JSON", "d/data", None, {"encoding": "utf-16"}),
        ("d/result.json", "d/images", None, {"prefix": "C:\\Users\\me\\"}),
        ("d/result.json", "d/images", None, {"prefix": "images\\"}),
    ],
)
def test_images_are_found_in_the_usual_places(file, images, decoy, options):
    write_data(file, images, **options)
    if decoy:
        write_data(decoy, "d/test")
    for given in ("d", file):
        found = read_coco(Path(given))
        assert [image.path for image in found] == [Path(images, f"{n}.png").absolute() for n in range(4)]
        assert [item.label for item in found[0].annotations] == ["Blue", "red"]


def test_splits_and_mistakes():
    for split in ("train", "extra"):
        write_data(f"d/{split}/a.json", f"d/{split}")
    assert read_coco(Path("d"), "Train")[0].path.parent.name == "train"
    Path("d/extra/2.png").unlink()
    Path("results.json").write_text("[]")
    for path, split, cause in [
        ("d", None, "several JSON files.*extra/a.json, train/a.json"),
        ("d", "test", "no single split 'test'"),
        ("d", "extra", "1 of the 4 images .* 2.png"),
        ("results.json", None, "not COCO JSON"),
    ]:
        with pytest.raises(UserError, match=cause):
            read_coco(Path(path), split)
