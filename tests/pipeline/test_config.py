from pathlib import Path

import pytest

from engines.errors import UserError
from pipeline.config import load_config

CONTRACT = """\
model: facebook/detr-resnet-50
defaults: {classes: [person, car]}
cameras:
  door:
    source: rtsp://admin:${DOOR_PASSWORD}@camera.example/stream1
    classes: [person]
    lines: {entrance: [[0.5, 0.0], [0.5, 1.0]]}
    zones: {queue: {points: [[0.1, 0.5], [0.4, 0.5], [0.4, 0.9]], dwell_seconds: 30}}
"""


def load(text, encoding="utf-8"):
    Path("site").mkdir(exist_ok=True)
    Path("site/c.yaml").write_bytes(text.encode(encoding))
    return load_config(Path("site/c.yaml"))


def test_version_1():
    config = load(CONTRACT)
    door = config.cameras["door"]
    assert (config.model, config.defaults.classes, door.classes) == (
        "facebook/detr-resnet-50",
        ("person", "car"),
        ("person",),
    )
    assert door.source == "rtsp://admin:${DOOR_PASSWORD}@camera.example/stream1"
    assert door.lines["entrance"] == ((0.5, 0), (0.5, 1)) and door.zones["queue"].dwell_seconds == 30


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CONTRACT.replace("\n", "\r\n"), "utf-8-sig"),
        (CONTRACT, "utf-16"),
        ("# Site\n\n---\nversion: 1\n" + CONTRACT.replace("\n", "  \n\n"), "utf-8"),
        (
            CONTRACT.replace("source", "Source").replace("cameras", "CAMERAS").replace("points", "Points"),
            "utf-8",
        ),
        (CONTRACT.replace("[person, car]", "'person; car'").replace("[person]", "person"), "utf-8"),
    ],
)
def test_as_people_save_it(text, encoding):
    assert load(text, encoding) == load(CONTRACT)


def test_names_stay_as_typed_and_paths_start_at_the_file():
    cameras = load("cameras: {01: a.mp4, no: {source: 0, detect-every: '3'}, 1.10: /b.mp4}").cameras
    assert {name: each.source for name, each in cameras.items()} == {
        "01": "site/a.mp4",
        "no": "0",
        "1.10": "/b.mp4",
    }
    assert cameras["no"].detect_every == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("camreas: {}", "Did you mean 'cameras'"),
        ("cameras:\n  a: a.mp4\n  a: b.mp4", "line 3 .* 'a' is given twice"),
        ("cameras:\n  a:\n    classes: [x]", "camera 'a'.* `source`"),
        ("cameras:\n  a: {source: a.mp4, detect_every: 0}", "detect_every"),
        ("cameras:\n  a: {source: a.mp4, lines: {x: [[0, 0], [640, 1]]}}", "<= 1"),
        ("cameras:\n  a: {source: a.mp4, zones: {x: {ponits: []}}}", "zone 'x'.* Did you mean 'points'"),
        ("cameras:\n\ta: a.mp4", "line 2"),
        ("cameras: [a.mp4]", "cameras"),
        ("cameras:\n  a: {source:rtsp://u:hunter2@h}", "unknown setting 'source'"),
        ("cameras:\n  a:\n    source:rtsp://u:hunter2@h", "a space after"),
        ("cameras:\n  a: 'rtsp://u:hunter2@h", "line 2"),
        ("version: 2", "version 1"),
        ("just text", "name: value"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("a: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_mistakes_are_named(text, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        load(text)
    assert "hunter2" not in str(refusal.value) and "\n" not in str(refusal.value)
