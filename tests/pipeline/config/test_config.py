"""Reading, checking and writing the configuration file, and checking one camera's settings."""

from pathlib import Path

import numpy as np
import pytest

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.file import camera_section, load_config, write_config
from tracklane.pipeline.config.intake import make_camera
from tracklane.pipeline.domain.cameras import CameraOptions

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
        "01": str(Path("site/a.mp4").absolute()),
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
        ("version: 2", "format 2, from a later release"),
        ("Version: 2\nsetting_of_the_future: 1", "format 2, from a later release"),
        ("version: 0", "reads version 1"),
        ("just text", "name: value"),
        ("a: " + "[" * 5000, "nest"),
        ("cameras:\n  a: {source: a.mp4, lines: {x: [[0, 0], [0, 0]]}}", "camera 'a'.* starts where it ends"),
        ("a: &a [*a]", "nested too deeply"),
        ("a: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_mistakes_are_named(text, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        load(text)
    assert "hunter2" not in str(refusal.value) and "\n" not in str(refusal.value)


def test_shared_settings_may_be_merged_in():
    cameras = load("cameras:\n  a: &a {source: a.mp4, max_fps: 2}\n  b: {<<: *a, source: b.mp4}").cameras
    assert (cameras["b"].source, cameras["b"].max_fps) == (str(Path("site/b.mp4").absolute()), 2)


def test_what_is_written_reads_back_the_same():
    more = "  'no': {source: /a.mp4, loop: true, max_fps: 0.5}\n"
    more += "  '<<': {source: /b.mp4, start_time: 2026-03-01T08:30:00Z}"
    config = load(CONTRACT + more + "\n  'é: \"x\"': '0'")
    text, variables = write_config(config)
    assert load(text) == config and variables == [] and config.cameras["<<"].start_time == 1772353800


def test_each_password_that_is_left_out_gets_a_variable_of_its_own():
    text, variables = write_config(
        load("cameras: {a b: 'rtsp://u:hunter2@h', a-b: 'rtsp://u:hunter3@h', 門: 'http://h?pwd=hunter4'}")
    )
    assert "hunter" not in text and variables == [
        "A_B_PASSWORD",
        "CAMERA_2_A_B_PASSWORD",
        "CAMERA_3_PASSWORD",
    ]


LINE = [[0.5, 0], [0.5, 1]]
TRIANGLE = [[0, 0], [0.5, 0], [0.5, 0.25]]


@pytest.mark.parametrize(
    "convert",
    [
        lambda points: tuple(map(tuple, points)),
        lambda points: np.array(points, np.float32),
        lambda points: [np.array(point) for point in points],
        lambda points: [(np.float32(x), np.float64(y)) for x, y in points],
    ],
    ids=["tuples", "array", "list of arrays", "NumPy numbers"],
)
def test_a_python_caller_may_give_points_in_any_sequence(convert):
    def section(line, polygon):
        zones = {"plain": polygon, "timed": {"points": polygon, "dwell_seconds": 3}}
        entry = {"source": "a.mp4", "lines": {"gate": line}, "zones": zones, "ignore": [polygon]}
        return camera_section("door", entry)

    assert section(convert(LINE), convert(TRIANGLE)) == section(LINE, TRIANGLE)
    with pytest.raises(UserError, match="<= 1"):
        section(convert([[0, 0], [640, 480]]), TRIANGLE)


def test_a_python_caller_may_give_paths_and_numpy_values():
    given = {
        "source": Path("a.mp4"),
        "classes": np.array(["car"]),
        "detect_every": np.int64(3),
        "ignore": np.array([TRIANGLE]),
    }
    plain = {"source": "a.mp4", "classes": ["car"], "detect_every": 3, "ignore": [TRIANGLE]}
    assert camera_section("door", given) == camera_section("door", plain)


def test_describe_refuses_a_mistyped_address_that_nothing_has_checked():
    with pytest.raises(UserError, match="starts with rtsp://") as refusal:
        make_camera("door", "admin:hunter2@camera.example/main", CameraOptions())
    assert "hunter2" not in str(refusal.value)
