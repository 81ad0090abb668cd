"""From folders of crops to an attribute on a live camera's crossing."""

import json
import signal
from pathlib import Path

import cv2
import yaml

from tests.support.commands import Background, fetch, newest, read_stream, tracklane, with_label
from tests.support.patches import BLUE_BOX, FRAMES, WIDTH, picture, red_box, write_clip
from tests.support.servers import ffmpeg, rtsp_server, running, wait_for
from tracklane.pipeline.transport.connection import connect

TINY = "--backbone", "test_resnet", "--from-scratch", "--size", 32, "--epochs", 30, "--set", "batch=8"


def passing(frame):
    """The red patch comes in from the left and leaves on the right, so each round is a new track."""
    left = min(-100 + 10 * frame, WIDTH)
    return picture(frame, lambda _: [left, 60, left + 100, 220])


def write_crops(folder):
    for number in range(12):
        for name, (left, top, right, bottom) in {"van": red_box(number), "crate": BLUE_BOX}.items():
            crop = picture(number)[top + number : bottom, left : right - number]
            (folder / name).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / name / f"{number}.png"), crop[..., ::-1])


def publishing_in_step(server, *videos):
    """Plays files into an RTSP server from one process, as a camera sends its streams."""
    inputs = [part for video in videos for part in ("-re", "-stream_loop", -1, "-i", video)]
    options = "-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp"
    outputs = [
        part for at, video in enumerate(videos) for part in ("-map", at, *options, f"{server}/{video.stem}")
    ]
    return running("ffmpeg", "-v", "error", *inputs, *outputs)


def test_a_trained_classifier_names_what_crosses_on_a_camera_whose_inference_is_killed(patch_model, tmp_path):
    write_crops(Path("crops"))
    tracklane("train", "classifier", "--data", "crops", "--out", "types", *TINY)
    Path("own.py").write_text("def height(crops):\n    return [round(len(each), -1) for each in crops]\n")
    small = write_clip(Path("small.mp4"), FRAMES, draw=passing, preset="veryfast")
    ffmpeg("-i", small, "-vf", "scale=iw*2:-1", "-preset", "ultrafast", "-g", 25, large := Path("large.mp4"))

    with rtsp_server(tmp_path) as server, publishing_in_step(server, small, large):
        road = {
            "source": f"{server}/small",
            "main_source": f"{server}/large",
            "lines": {"gate": [[0.7, 0], [0.7, 1]]},
            "attributes": {"type": "types", "height": {"function": "own.py:height"}},
        }
        Path("config.yaml").write_text(yaml.safe_dump({"cameras": {"road": road}}))
        with Background("run", "--config", "config.yaml", "--model", patch_model.folder, "--port", 0) as run:
            client = connect(run.redis_url)

            def crossings():
                events = read_stream(client, "road", "events")
                return [each for each in events if each["type"] == "line_crossed"]

            def values(name, after_id=0):
                attributes = (each.get("attributes", {}) for each in crossings() if each["id"] > after_id)
                return {each[name]["value"] for each in attributes if name in each}

            wait_for(lambda: "320" in values("height") and values("type"), 120)  # As the large stream has it.
            run.stage("inference").send_signal(signal.SIGKILL)
            newest_id = max(each.get("id", 0) for each in read_stream(client, "road", "events"))
            wait_for(lambda: values("type", after_id=newest_id + 1), 120)
            assert values("type") == {"van"}
            assert with_label(newest(client, "road"), "blue")[0]["attributes"]["type"]["value"] == "crate"

            url, published = run.wait_for_line(r"Web view: (\S+)")[1], crossings()

            def stored():
                events = json.loads(fetch(f"{url}/api/history/events?camera=road&type=line_crossed"))[
                    "events"
                ]
                return {each["event_id"]: each.get("attributes") for each in events}

            wait_for(lambda: published[-1]["event_id"] in stored())
            assert [stored()[each["event_id"]] for each in published] == [
                each.get("attributes") for each in published
            ]
