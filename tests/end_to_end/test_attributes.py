"""Attributes from classifiers and from users' functions, in recordings and in `tracklane.track`."""

import signal
from pathlib import Path

import msgspec
import pytest
import yaml

import tracklane as api
from tests.support.commands import Background, newest, read_lines, tracklane
from tests.support.crop_models import write_colour_classifier, write_tiny_embedder
from tests.support.patches import FRAMES, write_clip
from tests.support.servers import wait_for
from tracklane.pipeline.transport.connection import connect

LINES = {"middle": [[0.5, 0], [0.5, 1]]}
FUNCTIONS = """
import time
from pathlib import Path

def size(crops):
    print("This must not reach anyone's results.")
    return [f"{round(crop.shape[1], -1)}x{round(crop.shape[0], -1)}" for crop in crops]

def broken(crops):
    raise ValueError("out of order")

def grain(crops):
    Path(__file__).with_name("called").touch()
    while Path(__file__).with_name("wait").exists():
        time.sleep(0.05)
    return [(int(crop.sum()) % 3, int(crop.sum()) % 97 / 97) for crop in crops]
"""


@pytest.fixture
def attributes(tmp_path):
    Path("own.py").write_text(FUNCTIONS)
    write_colour_classifier(tmp_path / "colours")
    return {
        "colour": {"model": "colours"},
        "size": {"function": "own.py:size", "classes": ["Red"]},
        "grain": {"function": "own.py:grain"},
    }


def configure(**cameras):
    Path("config.yaml").write_text(yaml.safe_dump({"cameras": cameras}))
    return "--config", "config.yaml"


def as_published(results):
    return [msgspec.to_builtins(each.message) for each in results]


def attributes_by_frame(messages):
    return [[(each["label"], each.get("attributes")) for each in message["objects"]] for message in messages]


def test_a_recording_has_attributes_from_its_first_crop_on(patch_model, clip, attributes, tmp_path):
    write_tiny_embedder(tmp_path / "quarters")
    camera = {"source": str(clip), "lines": LINES}
    config = configure(
        good=camera | {"attributes": attributes, "search": True},
        mixed=camera
        | {
            "attributes": {"colour": "colours", "x": {"function": "own.py:broken"}},
            "search": {"model": "quarters"},
        },
        plain=camera,
    )
    done = tracklane("run", *config, "--model", patch_model.folder, "--out", "out")
    assert "ValueError: out of order" in done.stderr and "results" not in done.stdout
    good, mixed, plain = (read_lines(f"out/{name}.jsonl") for name in ("good", "mixed", "plain"))

    for messages in good, mixed:
        assert len(messages) == FRAMES
        for message, other in zip(messages, plain, strict=True):
            assert [each["box"] for each in message["objects"]] == [each["box"] for each in other["objects"]]
            assert all(each["attributes"]["colour"]["value"] == each["label"] for each in message["objects"])
    assert not any("attributes" in each for message in plain for each in message["objects"])
    red, blue = sorted(good[-1]["objects"], key=lambda each: each["label"], reverse=True)
    assert red["attributes"]["size"] == {"value": "100x160", "score": 1} and "size" not in blue["attributes"]

    events = read_lines("out/mixed.events.jsonl")
    about_objects = [each for each in events if "id" in each]
    assert {each["type"] for each in about_objects} == {"track_started", "line_crossed", "track_ended"}
    assert all(each["attributes"].keys() == {"colour"} for each in about_objects)
    assert "the attribute 'x' failed on" in events[-1]["reason"]

    results = api.track(clip, patch_model.folder, lines=LINES, attributes=attributes)
    assert attributes_by_frame(as_published(results)) == attributes_by_frame(good)


def test_a_recording_gives_the_same_answers_through_crashes(patch_model, attributes):
    clip = write_clip(Path("long.mp4"), 3 * FRAMES)
    config = configure(long={"source": str(clip), "attributes": attributes, "detect_every": 2})
    expected = as_published(api.track(clip, patch_model.folder, attributes=attributes, detect_every=2))
    assert len({str(each) for each in attributes_by_frame(expected)}) > 1

    Path("called").unlink()
    Path("wait").touch()
    with Background("run", *config, "--model", patch_model.folder, "--out", "out") as run:
        wait_for(Path("called").exists, 120)
        with connect(run.redis_url) as client:
            assert newest(client, "long")["frame"] == -1  # Nothing is published ahead of its answers.
        for stage in [run.stage(role) for role in ("decoder", "inference", "tracker")]:
            stage.send_signal(signal.SIGKILL)
        Path("wait").unlink()
        assert run.process.wait(200) == 0
    assert attributes_by_frame(read_lines("out/long.jsonl")) == attributes_by_frame(expected)


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ({"function": "missing.py:size"}, "there is no file"),
        ({"function": "own.py"}, "FILE.py:NAME"),
        ({"function": "own:size"}, "For a file, write own.py:size"),
        ({"function": "size"}, "No installed package offers"),
        ({"function": "own.py:size", "model": "colours"}, "either a `model` or a `function`"),
        ({"model": "colours", "classes": "purple"}, "no class 'purple'"),
        ({"modle": "colours"}, "Did you mean"),
    ],
)
def test_a_mistaken_attribute_is_refused_at_once(patch_model, clip, attributes, attribute, message):
    with pytest.raises(api.UserError, match=message):
        api.track(clip, patch_model.folder, attributes={"type": attribute})


def test_search_needs_a_history(patch_model, clip):
    options = *configure(door={"source": str(clip), "search": True}), "--model", patch_model.folder
    assert "history, which is off" in tracklane("run", *options, "--history", "OFF", status=1).stderr


def test_a_detector_is_no_classifier(patch_model, clip):
    config = configure(door={"source": str(clip), "attributes": {"type": str(patch_model.folder)}})
    assert "classifier" in tracklane("run", *config, "--model", patch_model.folder, status=1).stderr
