"""`tracklane detect` on still images, videos and cameras."""

import json
from pathlib import Path

import cv2
import yaml
from PIL import Image

from tests.support.commands import tracklane
from tests.support.patches import BLUE_BOX, overlap, picture, red_box
from tests.support.servers import ffmpeg, publishing, rtsp_server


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


def test_a_frame_of_a_squeezed_video_shows_what_was_rejected_and_why(patch_model, clip):
    ffmpeg("-i", clip, "-vf", "scale=320:360,setsar=1", "squeezed.mp4")
    tuning = "--aspect", "16:9", "--min-size", "blue=0.2", "--at", "0:01"
    done = tracklane("detect", "squeezed.mp4", "--model", patch_model.folder, *tuning, "--rejected")

    result = json.loads(done.stdout)
    (red,), (blue,) = result["objects"], result["rejected"]
    left, top, right, bottom = red_box(25)
    assert overlap(red["box"], [left / 2, top, right / 2, bottom]) > 0.9
    assert (result["pts"], result["width"], blue["label"], blue["reason"]) == (1, 320, "blue", "min_size")
    assert "below the min_size of 0.2" in blue["detail"] and blue["detail"] in done.stderr
    drawn = cv2.imread(result["drawn"]).astype(int)
    left, top, right, bottom = BLUE_BOX
    # The box is drawn where the stretched picture has the patch.
    beside_patch = drawn[top + 10 : bottom - 10, left - 2 : left + 3].mean(axis=(0, 2))
    assert drawn.shape == (360, 640, 3) and beside_patch.max() > 140


def test_a_camera_of_a_configuration_file(patch_model, clip, tmp_path):
    with rtsp_server(tmp_path, password="hunter2") as url, publishing(clip, f"{url}/door"):
        door = {
            "source": url.replace("//", "//admin:hunter2@") + "/door",
            "min_score": 0.95,
            "ignore": [[[0, 0.7], [0.3, 0.7], [0.3, 1], [0, 1]]],
        }
        file = {"model": str(patch_model.folder), "cameras": {"door": door, "other": str(clip)}}
        Path("c.yaml").write_text(yaml.safe_dump(file))
        done = tracklane("detect", "--config", "c.yaml", "--camera", "door", "--rejected")

    reasons = {each["label"]: each["reason"] for each in json.loads(done.stdout)["rejected"]}
    assert reasons == {"red": "min_score", "blue": "mask"}
    assert "hunter2" not in done.stdout + done.stderr
