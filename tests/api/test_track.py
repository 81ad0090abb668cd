"""`tracklane.track`, held against `tracklane run` and against video whose truth is known."""

import gc
import itertools
import json
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import av
import msgspec
import numpy as np
import pytest

import tracklane
from tests.support import commands
from tests.support.patches import (
    BLUE_BOX,
    ENCODINGS,
    FRAMES,
    HEIGHT,
    WIDTH,
    overlap,
    picture,
    red_box,
    write_clip,
    write_turned,
)
from tests.support.quiet import CONSTANT_QUALITY, write_quiet
from tests.support.servers import free_port, wait_for
from tests.support.students import write_moved_clip, write_short_sighted
from tracklane.pipeline.in_process.frame_cache import FrameCache
from tracklane.pipeline.video.frames import Frame

START = 1_767_218_400
GATE = {"gate": [[0.5, 0], [0.5, 1]]}
SHAPE_OPTIONS = "--line", "gate=0.5,0,0.5,1", "--zone", "left=0,0,0.4,0,0.4,1,0,1"
SHAPES = {"lines": GATE, "zones": {"left": [(0, 0), (0.4, 0), (0.4, 1), (0, 1)]}}


def comparable(frames, events):
    """The messages without what differs between any two runs: the run's name, and where IDs start."""
    first_id = min(event["id"] for event in events if "id" in event)
    for item in [*events, *(item for frame in frames for item in frame["objects"])]:
        if item.get("id") is not None:
            item["id"] -= first_id
    for message in [*frames, *events]:
        del message["run"]
        message.pop("event_id", None)
    return frames, events


def assert_equals_run(source, model, *options, **arguments):
    """Returns the events of `track`, once its messages have been found equal to those of `run`."""
    commands.tracklane(
        "run", f"c={source}", "--model", model, "--out", "out", "--start-time", START, *options
    )
    written = [
        list(map(json.loads, Path("out", name).read_text().splitlines()))
        for name in ("c.jsonl", "c.events.jsonl")
    ]
    results = list(tracklane.track(source, model, name="c", start_time=START, **arguments))
    events = [event for result in results for event in result.events]
    frames = [result.message for result in results]
    assert comparable(*msgspec.to_builtins([frames, events])) == comparable(*written)
    assert all(event.frame == result.frame for result in results for event in result.events)
    return events


def test_it_equals_run_on_real_video(shared_data, yolox):
    video = shared_data / "video/TUD-Campus.mp4"
    events = assert_equals_run(
        video, yolox.folder, "--classes", "person", *SHAPE_OPTIONS, classes=["person"], **SHAPES
    )
    assert {"line_crossed", "zone_entered", "source_ended"} <= {event.type for event in events}


def test_it_equals_run_on_a_thinned_folder_of_hevc(patch_model):
    Path("day").mkdir()
    for name in ("1.mp4", "2.mp4"):
        write_clip(Path("day", name), 60, **ENCODINGS["hevc"] | {"bf": "3"})
    events = assert_equals_run(
        "day", patch_model.folder, "--max-fps", 10, *SHAPE_OPTIONS, max_fps=10, **SHAPES
    )
    assert "line_crossed" in {event.type for event in events}


def test_it_equals_run_while_the_guard_changes_the_model(patch_model):
    student = write_short_sighted(patch_model, "student")
    events = assert_equals_run(write_moved_clip(Path("moved.mp4"), 5, 35, 140), student)
    assert [event.type for event in events if "student" in event.type] == [
        "student_suspended",
        "student_resumed",
    ]


def test_objects_and_pictures_are_those_of_the_video(clip, patch_model):
    for result in tracklane.track(clip, patch_model.folder, lines=GATE):
        objects = {each.label: each for each in result.objects}
        assert (objects["red"].class_id, objects["blue"].class_id) == (0, 1)
        assert overlap(objects["red"].box, red_box(result.frame)) > 0.8
        if result.frame % 25 == 0:
            assert np.abs(result.image.astype(int) - picture(result.frame)).mean() < 5
            drawn = result.plot()
            assert (drawn[5, WIDTH // 2] != result.image[5, WIDTH // 2]).any()  # The line.
            assert (drawn[:40, :200] == result.image[:40, :200]).all()
    assert (result.frame, result.camera, result.events[-1].type) == (FRAMES - 1, "clip", "source_ended")


def test_kept_results_hold_no_frames_but_still_give_their_pictures(clip, patch_model):
    turned = write_turned(clip, Path("turned.mp4"), 1)
    images = {each.frame: each.image for each in tracklane.track(turned, patch_model.folder)}
    results = list(tracklane.track(turned, patch_model.folder))
    gc.collect()
    assert sum(isinstance(each, Frame) for each in gc.get_objects()) < 10
    for number in (3, 4, 60, 26, 0, 99, 25, 24):
        assert results[number].image.shape == (WIDTH, HEIGHT, 3)
        assert (results[number].image == images[number]).all()
    assert results[24].image is results[24].image
    first = weakref.ref(results[3].image)
    assert all(each.image.any() for each in results[4:20]) and first() is None


@pytest.mark.parametrize("b_frames", ["0", "3"])
def test_a_frame_that_the_pipeline_did_not_decode_still_has_its_own_image(patch_model, b_frames, monkeypatch):
    video = write_quiet(Path("quiet.mp4"), 200, [(10, 30, 40)], **CONSTANT_QUALITY | {"bf": b_frames})
    stand_ins, add = [], FrameCache.add

    def note(cache, frame):
        stand_ins.append(frame.decoded.repeated or frame.decoded.skipped)
        return add(cache, frame)

    monkeypatch.setattr(FrameCache, "add", note)
    with av.open(video) as container:
        for result, frame in zip(tracklane.track(video, patch_model.folder), container.decode(), strict=True):
            assert (result.image == frame.to_ndarray(format="rgb24", interpolation="AREA")).all()
    assert sum(stand_ins) > 20


def test_supervision_and_pandas(clip, patch_model, monkeypatch):
    monkeypatch.setattr("tracklane.api.tables._ROWS_AT_ONCE", 64)
    results = list(tracklane.track(clip, patch_model.folder, lines=GATE))
    detections = results[50].to_supervision()
    blue = detections[detections.data["class_name"] == "blue"]
    assert blue.class_id.tolist() == [1] and overlap(blue.xyxy[0], BLUE_BOX) > 0.9
    assert sorted(detections.tracker_id) == [1, 2]

    results[0].objects[0].id, results[1].objects[0].id = None, 2**53 + 1
    table = tracklane.to_dataframe(results)
    assert len(table) == 2 * FRAMES and table["id"].isna().sum() == 1 and table["id"].max() == 2**53 + 1
    assert table.index.is_unique and table["id"].dtype == "Int64" and table["left"].dtype == "float64"
    assert results[0].to_supervision().tracker_id[0] == -1
    events = tracklane.to_dataframe(results, events=True)
    assert events[events["type"] == "line_crossed"]["direction"].tolist() == ["out", "in"]
    assert list(tracklane.to_dataframe([])) == list(table)


def test_an_empty_frame_converts_too(patch_model):
    empty = write_clip(Path("empty.mp4"), 3, draw=lambda _: np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    results = list(tracklane.track(empty, patch_model.folder))
    assert len(results[0].to_supervision()) == len(tracklane.to_dataframe(results)) == 0


def test_a_live_source_goes_on_until_the_loop_is_left(patch_model):
    short = write_clip(Path("short.mp4"), 10)
    threads = set(threading.enumerate())
    results = tracklane.track(short, patch_model.folder, loop=True, classes="blue")
    seen = list(itertools.islice((each for each in results if each.objects), 15))
    assert [each.frame - seen[0].frame for each in seen] == list(range(15))
    assert {item.label for each in seen for item in each.objects} == {"blue"}
    assert seen[0].image.shape == (HEIGHT, WIDTH, 3)
    results.close()
    wait_for(lambda: set(threading.enumerate()) <= threads)


def test_a_truncated_file_gives_its_frames_and_a_warning(clip, patch_model, caplog):
    Path("cut.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    results = list(tracklane.track("cut.mp4", patch_model.folder))
    assert 20 < len(results) < FRAMES and "truncated" in results[-1].events[-1].reason
    assert "truncated" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": "missing.mp4"}, "no such file"),
        ({"model": "missing.onnx"}, "Unknown model"),
        ({"classes": ["rde"]}, "no class 'rde'"),
        ({"lines": {"gate": [[320, 0], [320, 360]]}}, "lines"),
        ({"detect_every": 0}, "detect_every"),
        ({"backend": "cuda"}, "openvino"),
        ({"device": "cuda:0"}, "number of a GPU"),
        ({"layout": "YOLOv8"}, "yolov8"),
        ({"source": np.zeros((4, 4, 3))}, "text or a path"),
        ({"labels": Path("missing.txt")}, "missing.txt"),
    ],
)
def test_a_mistake_is_refused_at_the_call(clip, patch_model, arguments, message):
    with pytest.raises(tracklane.UserError, match=message):
        tracklane.track(**{"source": clip, "model": patch_model.folder} | arguments)


def test_a_camera_that_never_answers_is_an_error_without_its_password(patch_model):
    with pytest.raises(tracklane.UserError, match="Cannot read") as raised:
        next(tracklane.track(f"rtsp://admin:hunter2@127.0.0.1:{free_port()}/door", patch_model.folder))
    assert "hunter2" not in str(raised.value)


USERS_PROGRAM = """
import sys
import pipeline, training.settings, tracklane

results = tracklane.track(sys.argv[1], sys.argv[2])
print(pipeline.OWNER, training.settings.OWNER, next(results).frame, {"redis", "torch"} & set(sys.modules))
"""


def test_a_program_beside_the_users_own_packages_may_exit_in_mid_video(clip, patch_model):
    Path("training").mkdir()
    for name in ("pipeline.py", "engines.py", "training/settings.py"):
        Path(name).write_text("OWNER = 'user'")
    Path("main.py").write_text(USERS_PROGRAM)
    done = subprocess.run(
        [sys.executable, "main.py", clip, patch_model.folder], capture_output=True, text=True
    )
    assert (done.stdout, done.stderr, done.returncode) == ("user user 0 set()\n", "", 0)
