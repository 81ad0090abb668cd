"""Snapshots, clips and `blur`, as a user gets them."""

import base64
import contextlib
import itertools
import json
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import yaml

from tests.support.browser import chromium
from tests.support.commands import Background, fetch, metrics, read_lines, read_stream, tracklane, with_label
from tests.support.numbered import is_hidden, is_sharp, number_in, numbered, numbers_in, pictures_in
from tests.support.patches import ENCODINGS, FRAMES, HEIGHT, RATE, WIDTH, red_box, write_clip
from tests.support.servers import publishing, rtsp_server, wait_for
from tracklane.pipeline.transport.connection import connect

LINES = {"middle": [[0.5, 0], [0.5, 1]]}
BACKGROUND = [400, 280, 640, 360]
PASSWORD = "s3cr3t-of-the-large-stream"


def file_of(event, suffix, folder="out"):
    return next(Path(folder, "evidence", event["camera"]).glob(f"*/{event['event_id']}.{suffix}"), None)


def configure(**sections):
    Path("config.yaml").write_text(yaml.safe_dump(sections))
    return "--config", "config.yaml"


def test_a_run_of_recordings_ends_with_all_its_evidence(patch_model):
    source = str(write_clip(Path("numbered.mp4"), 2 * FRAMES, draw=numbered, **ENCODINGS["b-frames"]))
    cameras = {
        "near": {"evidence": {"clip": {"before": 1, "after": 1.5}}},
        "apart": {"evidence": {"clip": {"before": 0.2, "after": 0.2}, "snapshot": False}, "max_fps": 10},
        "hidden": {
            "evidence": {"clip": True, "blur": ["Blue", "red"]},
            "classes": ["red"],
            "ignore": [[[0, 0.7], [0.3, 0.7], [0.3, 1], [0, 1]]],
        },
        "without": {},
    }
    config = configure(
        cameras={name: {"source": source, "lines": LINES, **more} for name, more in cameras.items()}
    )
    tracklane("run", *config, "--model", patch_model.folder, "--out", "out", "--save-video")
    near, apart, hidden = (
        [each for each in read_lines(f"out/{name}.events.jsonl") if each["type"] == "line_crossed"]
        for name in ("near", "apart", "hidden")
    )
    assert len(near) == len(apart) == len(hidden) == 4 and not Path("out/evidence/without").exists()

    for event in near:
        snapshot = cv2.imread(str(file_of(event, "jpg")))
        assert snapshot.shape == (HEIGHT, WIDTH, 3) and number_in(snapshot) == event["frame"]
        assert is_sharp(snapshot, red_box(event["frame"]))
    assert len({file_of(event, "mp4").stat().st_ino for event in near}) == 1
    assert numbers_in(file_of(near[0], "mp4")) == list(range(2 * FRAMES))

    messages = read_lines("out/apart.jsonl")
    for event in apart:
        number, numbers = round(messages[event["frame"]]["pts"] * RATE), numbers_in(file_of(event, "mp4"))
        assert set(range(number - 5, number + 6)) <= set(numbers) and len(numbers) < 2 * RATE
        assert not file_of(event, "jpg")

    snapshot = cv2.imread(str(file_of(hidden[0], "jpg")))
    assert is_hidden(snapshot) and is_hidden(snapshot, red_box(hidden[0]["frame"]))
    assert is_sharp(snapshot, BACKGROUND)
    for video in (file_of(hidden[0], "mp4"), "out/hidden.annotated.mp4"):
        images = [image for _, image in pictures_in(video)]
        assert len(images) == 2 * FRAMES and is_sharp(images[FRAMES], BACKGROUND)
        assert all(is_hidden(image) for image in images)
    images = pictures_in(file_of(hidden[0], "mp4"))
    assert all(is_hidden(image, red_box(number)) for number, (_, image) in enumerate(images))


def source_number(client, event):
    """Which of the source's frames a live event's is, going by where the red patch was up to then."""
    messages = [each for each in read_stream(client, event["camera"]) if each["frame"] <= event["frame"]][
        -12:
    ]
    path = [
        (round((each["pts"] - messages[-1]["pts"]) * RATE), red["box"][0])
        for each in messages
        for red in with_label(each, "red")
    ]
    return min(range(FRAMES), key=lambda number: sum(abs(red_box(number + ago)[0] - x) for ago, x in path))


def play_in_chromium(path):
    """Plays a file to its end, and returns its width and how many frames were decoded."""
    with chromium() as browser:
        page = browser.new_page()
        page.goto(path.absolute().as_uri())
        return page.evaluate("""async () => {
            const video = document.querySelector("video");
            video.muted = true;
            video.playbackRate = 8;
            await video.play();
            await new Promise((resolve, reject) => { video.onended = resolve; video.onerror = reject; });
            return [video.videoWidth, video.getVideoPlaybackQuality().totalVideoFrames];
        }""")


@pytest.mark.alone
def test_live_cameras_have_evidence_also_across_a_reconnect(patch_model, tmp_path):
    large = {"size": (2 * HEIGHT, 2 * WIDTH), "preset": "ultrafast"}
    videos = {
        name: write_clip(Path(f"{name}.mp4"), draw=numbered, **options)
        for name, options in {
            "h264": ENCODINGS["b-frames"],
            "hevc": ENCODINGS["hevc"],
            "large": large,
        }.items()
    }
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(rtsp_server(tmp_path, password=PASSWORD))
        urls = {name: f"{server}/{name}".replace("//", f"//admin:{PASSWORD}@") for name in videos}

        def publish():
            return [stack.enter_context(publishing(videos[name], f"{server}/{name}")) for name in videos]

        cameras = {
            "h264": {"source": urls["h264"], "evidence": {"clip": {"before": 1, "after": 6}}},
            "hevc": {"source": urls["hevc"], "evidence": {"clip": {"before": 1, "after": 6}}},
            "two": {"source": urls["h264"], "main_source": urls["large"], "evidence": {"clip": True}},
            "hidden": {"source": urls["h264"], "classes": ["red"], "evidence": {"blur": "blue"}},
        }
        config = configure(cameras={name: {"lines": LINES, **more} for name, more in cameras.items()})
        publishers = publish()
        options = "--model", patch_model.folder, "--out", "out", "--port", 0, "--detect-every", 1
        run = stack.enter_context(Background("run", *config, *options))
        client, web = connect(run.redis_url), run.wait_for_line(r"Web view: (\S+)")[1]

        def crossings(camera):
            return [each for each in read_stream(client, camera, "events") if each["type"] == "line_crossed"]

        wait_for(lambda: all(len(crossings(name)) >= 2 for name in ("h264", "hevc", "two")), 120)
        before = {name: crossings(name)[-1] for name in ("h264", "hevc", "two")}
        wait_for(lambda: file_of(before["two"], "jpg"))
        before |= {name: crossings(name)[-1] for name in ("h264", "hevc")}
        for publisher in publishers:
            publisher.kill()
            publisher.wait()
        publish()
        wait_for(lambda: all(crossings(name)[-1] != before[name] for name in ("h264", "hevc")))
        after = {name: crossings(name)[-1] for name in ("h264", "hevc")}

        preview = json.loads(wait_for(lambda: fetch(f"{web}/api/picture?camera=hidden&large")))
        image = cv2.imdecode(np.frombuffer(base64.b64decode(preview["jpeg"]), np.uint8), cv2.IMREAD_COLOR)
        assert is_hidden(image)
        events = [before["h264"], before["hevc"], *after.values()]
        numbers = [source_number(client, event) for event in events]
        shown = [fetch(f"{web}/api/cameras"), tracklane("config", "export", "--redis", run.redis_url).stdout]
        assert all("main_source" in each for each in shown)
        counts = {key[1]: count for key, count in metrics(web).items() if "evidence_files_total" in key[0]}
        assert counts["stored"] and not counts["missed"]
        assert run.stop() == 0  # Its last clips are cut short, but made.
        assert PASSWORD not in "".join([*shown, run.output])

    for event, number in zip(events, numbers, strict=True):
        assert number_in(cv2.imread(str(file_of(event, "jpg")))) == number
        assert number in numbers_in(file_of(event, "mp4"))
    for name in ("h264", "hevc"):
        with av.open(file_of(before[name], "mp4")) as video:
            assert video.streams.video[0].codec_context.name == name
        times = [time for time, _ in pictures_in(file_of(before[name], "mp4"))]
        assert max(later - earlier for earlier, later in itertools.pairwise(times)) > 0.3  # The outage.
    assert cv2.imread(str(file_of(before["two"], "jpg"))).shape == (2 * HEIGHT, 2 * WIDTH, 3)
    assert pictures_in(file_of(before["two"], "mp4"))[0][1].shape == (2 * HEIGHT, 2 * WIDTH, 3)
    assert not Path("out/evidence/hidden").exists()
    width, frames = play_in_chromium(file_of(before["h264"], "mp4"))
    assert width == WIDTH and frames > RATE
