"""The tuning settings, as the configuration file, the command line and `track` take them."""

import re
from pathlib import Path

import click
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

import tracklane
from tests.pipeline.config.test_config import load
from tracklane.cli import options
from tracklane.engines.errors import UserError
from tracklane.pipeline.config.file import camera_section, write_config
from tracklane.pipeline.config.reconcile import check_models
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.shapes import Line, Shapes
from tracklane.pipeline.domain.tuning import limit_for, read_aspect, write_aspect

JUNCTION = """\
defaults: {min_size: 0.05, aspect: 4:3}
cameras:
  junction:
    source: rtsp://camera.example/sub
    aspect: 16:9
    anchor: centre
    min_score: {person: 0.6, default: 0.4}
    max_size: {traffic_light: 0.2}
    lines: {south: {points: [[0, 0.5], [0.5, 0.5]], classes: [car, bus]}, north: [[0, 0.2], [1, 0.2]]}
    zones: {box: {points: [[0, 0], [1, 0], [1, 1]], classes: [bus]}}
    ignore: {sign: [[0, 0], [0.1, 0], [0, 0.1]]}
    ground:
      points: [[0.1, 0.9], [0.9, 0.9], [0.7, 0.4], [0.3, 0.4]]
      metres: [[0, 0], [14, 0], [14, 40], [0, 40]]
"""
ARGUMENTS = """
    --aspect 16:9 --anchor center --min-score person=0.6 --min-score 0.4 --max-size traffic_light=20%
    --line south=0,0.5,0.5,0.5:car,bus --line north=0,0.2,1,0.2 --zone box=0,0,1,0,1,1:bus
    --ignore sign=0,0,0.1,0,0,0.1 --ground 0.1,0.9,0.9,0.9,0.7,0.4,0.3,0.4=0,0,14,0,14,40,0,40
"""


def camera(settings):
    return load(f"cameras: {{door: {{source: 'rtsp://camera.example/1', {settings}}}}}").cameras["door"]


def from_arguments(arguments):
    @click.command()
    @options.camera
    def command(cameras):
        return cameras

    return command.main(arguments.split(), standalone_mode=False)


def test_every_setting_survives_an_export():
    config = load(JUNCTION)
    junction = config.cameras["junction"]
    assert (config.defaults.aspect, junction.aspect, junction.anchor) == (4 / 3, 16 / 9, "centre")
    assert junction.lines["south"] == Line(((0, 0.5), (0.5, 0.5)), ("car", "bus"))
    assert junction.ground.metres[2] == (14, 40) and junction.over(config.defaults).min_size == 0.05

    exported, _ = write_config(config)
    assert load(exported) == config
    assert yaml.safe_load(exported)["cameras"]["junction"]["aspect"] == "16:9"


def test_the_command_line_says_the_same_as_the_file():
    junction, given = load(JUNCTION).cameras["junction"], from_arguments(ARGUMENTS)
    assert (given.options, given.shapes) == (junction.over(CameraOptions()), junction.shapes)


def test_a_program_may_give_arrays():
    junction = load(JUNCTION).cameras["junction"]
    ground = {name: np.array(pairs) for name, pairs in asdict(junction.ground).items()}
    settings = {"source": "0", "ground": ground, "min_size": {"car": np.float32(0.25)}}
    section = camera_section("door", settings)
    assert (section.ground, section.min_size) == (junction.ground, {"car": 0.25})


@pytest.mark.parametrize(
    ("typed", "standard"),
    [
        ("aspect: 16/9", "aspect: '16:9'"),
        ("Aspect: 1920x1080", "aspect: '16:9'"),
        ("aspect: 2.35:1", "aspect: 2.35"),
        ("aspect: 1:1.25", "aspect: 0.8"),
        ("anchor: Center", "anchor: centre"),
        ("min score: 60%", "min_score: 0.6"),
        ("min_score: {Default: '0.6'}", "min_score: 0.6"),
        ("min-size: 'car=0.1, bus=20%'", "min_size: {car: 0.1, bus: 0.2}"),
        ("min_size: 'car=1,7=0.5'", "min_size: {car: 1, 7: 0.5}"),
        (
            "lines: {a: {Points: [[0, 0], [1, 1]], Classes: 'car, bus'}}",
            "lines: {a: {points: [[0, 0], [1, 1]], classes: [car, bus]}}",
        ),
    ],
)
def test_as_people_type_them(typed, standard):
    assert camera(typed) == camera(standard) != camera("")


def test_metres_may_be_spelt_meters():
    assert load(JUNCTION.replace("metres", "meters")) == load(JUNCTION)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("min_score: 60", "min_score is a score from 0 to 1, and not 60. For 60%, give 0.6."),
        ("min_score: {person: -1}", "from 0 to 1, and not -1"),
        ("min_score: .nan", "from 0 to 1"),
        ("min_score: true", "from 0 to 1"),
        ("min_score: [0.5]", "from 0 to 1"),
        ("min_score: '0,5'", "takes a decimal point"),
        ("min_score: {car: 0,5}", "takes a decimal point"),
        ("min_score: {car: 0.5, Car: 0.6}", "two numbers for 'Car'"),
        ("min_size: 40", "Divide pixels by the height"),
        ("max_size: {car: 400px}", "Divide pixels by the height"),
        ("max_size: 0", "no object can pass"),
        ("min_size: 0.5, max_size: {Car: 0.2}", "a min_size of 0.5 and a max_size of 0.2, no Car can pass"),
        ("aspect: 16:0", "such as 16:9"),
        ("aspect: 969", "from 0.1 to 10"),
        ("anchor: top", "bottom or centre"),
        ("ground: [[0, 0]]", "`ground` of camera 'door' must hold settings"),
        ("ground: {points: [[0, 0]], metres: [[0, 0]]}", "4 to 20 points"),
        ("lines: {a: {points: [[0, 0], [1, 1]], class: car}}", "Did you mean 'classes'?"),
        ("classes: car, lines: {a: {points: [[0, 0], [1, 1]], classes: bus}}", "`classes` leave out"),
    ],
)
def test_mistakes_in_the_file_are_named(settings, message):
    with pytest.raises(UserError, match=re.escape(message)):
        camera(settings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--min-score 60", "--min-score is a score from 0 to 1"),
        ("--min-score 0.5 --min-score 0.6", "two numbers for all classes"),
        ("--max-size person=0,5", "decimal point"),
        ("--ignore sign=0,0,1,0,1,1:car", "applies to all"),
        ("--ground 0,0,1,0,1,1,0,1", "the same points in metres"),
        ("--ground 0,0,9,0,9,9,0,9=0,0,9,0,9,9,0,9", "points from 0 to 1"),
        ("--ground 0,0,1,0,1,1,0,1=0,0,9,9,9,0,0,9", "crossed"),
    ],
)
def test_mistakes_on_the_command_line_are_named(arguments, message):
    with pytest.raises(click.UsageError, match=re.escape(message)):
        from_arguments(arguments)


def test_a_camera_is_checked_with_its_defaults_and_its_model(patch_model):
    def check(defaults, shapes=None, **own):
        door = Camera(
            name="door", source="x", live=True, options=CameraOptions(**own), shapes=shapes or Shapes()
        )
        check_models([door.with_defaults(defaults)], patch_model.manifest)

    check(CameraOptions(min_size=0.1), min_score={"RED": 0.5, "default": 0.1})
    with pytest.raises(UserError, match=r"In camera 'door'.* no object can pass"):
        check(CameraOptions(min_size=0.5), max_size=0.2)
    with pytest.raises(UserError, match="Did you mean 'blue'"):
        check(CameraOptions(max_size={"bleu": 0.5}))
    with pytest.raises(UserError, match="leave out"):
        check(CameraOptions(classes=("red",)), Shapes({"gate": Line(((0, 0), (1, 1)), ("blue",))}))


@pytest.mark.parametrize(
    "keywords",
    [{"min_score": {"rde": 0.5}}, {"lines": {"a": {"points": [[0, 0], [1, 1]], "classes": ["rde"]}}}],
)
def test_track_refuses_an_unknown_class_at_once(patch_model, clip, keywords):
    with pytest.raises(UserError, match="Did you mean 'red'"):
        tracklane.track(Path(clip), patch_model.folder, **keywords)


def test_a_limit_matches_a_class_however_it_is_spelt():
    limit = {"Traffic_Light": 0.2, "default": 0.1}
    assert [limit_for(limit, label, 1) for label in ("traffic light", "car")] == [0.2, 0.1]
    assert limit_for({"bus": 0.3}, "car", 1) == 1


@given(st.floats(0.1, 10) | st.builds(lambda width, height: width / height, *[st.integers(4, 32)] * 2))
def test_an_aspect_is_written_without_loss(aspect):
    assert read_aspect(write_aspect(aspect)) == aspect
