"""The `motion` model on rendered roads, whose objects are known exactly, and as a model by name."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.roads import BLACK, GREY, RED, WHITE, WIDTH, Road, Thing
from tracklane.engines.backends import open_runner
from tracklane.engines.boxes import area, iou
from tracklane.engines.errors import UserError
from tracklane.engines.importers.hints import Hints
from tracklane.engines.motion import detector
from tracklane.engines.motion.detector import TRAVELLED_SCORE, MotionDetector
from tracklane.engines.store import get_bundle, locate_model

CARS = [Thing(20, 0.2), Thing(90, 0.3, -130, colour=RED), Thing(160, 0.4, 110, colour=BLACK)]
COLUMNS = np.arange(WIDTH)[None, :, None]


def watch(road, seconds):
    """Yields the time of each picture that the model asks for, and the travelling boxes in it, in pixels."""
    model, time = MotionDetector(), 0.0
    while time <= seconds:
        picture = road.picture(time)
        found = model.detect(picture, time, "object")
        yield time, found.boxes[found.scores > 0.5] * np.tile(picture.shape[1::-1], 2)
        time = model.deadline


def assert_finds_all(road, start=1.4, end=2.9, min_iou=0.8):
    """Checks that each picture from `start` to `end` gives one box for each thing, and no other."""
    checked = [(road.boxes(time), boxes) for time, boxes in watch(road, end) if time >= start]
    assert len(checked) >= 3
    for truth, boxes in checked:
        assert len(boxes) == len(truth)
        assert iou(truth, boxes).max(axis=1, initial=0).min(initial=1) > min_iou


@pytest.mark.parametrize(
    "road",
    [
        pytest.param(Road(CARS, shadow=(14, 22)), id="shadows"),
        pytest.param(Road(CARS, shadow=(-20, 16), texture=0.5), id="shadows on smooth ground"),
        pytest.param(Road([Thing(top, 0.2) for top in (40, 92, 144)], shadow=(0, 22)), id="abreast"),
        pytest.param(Road(CARS, light=lambda time: 1 + 0.5 * np.sin(2 * time)), id="gradual exposure"),
        pytest.param(Road(CARS, light=lambda time: (1, 1.6, 0.5)[int(time)]), id="sudden exposure"),
        pytest.param(Road(CARS, light=lambda time: (1.2, 1, 0.8) if time > 2 else 1), id="white balance"),
        pytest.param(Road(CARS, light=lambda time: 0.8 + 0.2 * np.sin(COLUMNS / 70 - time)), id="clouds"),
        pytest.param(Road(CARS, noise=12), id="noise"),
        pytest.param(Road([Thing(90, 0.2, colour=GREY)]), id="a car with a shadow's colour"),
        pytest.param(Road([Thing(90, 0.2, colour=(70, 160, 115), glass=None)]), id="as bright as the road"),
        pytest.param(Road([Thing(90, 0.2, glass="road")]), id="a windscreen like the road"),
        pytest.param(Road([Thing(20, -1), Thing(90, -0.8, -90, colour=RED)]), id="there from the start"),
    ],
)
def test_each_vehicle_has_one_box_and_nothing_else_has_any(road):
    assert_finds_all(road, end=2.9 if road.things[0].start > 0 else 2.1)


def test_small_parts_in_a_row_stay_apart_and_are_looked_at_often():
    road = Road([Thing(100, 0.1 + 0.25 * n, 100, (12, 12), WHITE, None) for n in range(4)])
    assert_finds_all(road, end=2, min_iou=0.5)
    assert np.diff([time for time, _ in watch(road, 1)])[-1] * 100 < 12


def test_a_rough_belt_that_fills_the_picture_is_not_taken_for_a_moving_camera():
    parts = [Thing(top, 1.5, 60, (14, 14), (230, 30, 30), None) for top in (20, 100, 180)]
    road = Road(parts, texture=14, belt_speed=60)
    *_, (time, boxes) = watch(road, 3)
    assert iou(road.boxes(time), boxes).max(axis=1, initial=0).min() > 0.6


def test_objects_that_touch_stay_two():
    assert_finds_all(Road([Thing(60, 0.1), Thing(94, 0.1, -120, colour=RED)]), 1.5, 2.5)


@pytest.mark.parametrize("knock", [(9, -6, 1.5), (25, -22, 9)])
def test_a_knock_makes_no_objects(knock):
    road = Road(camera=lambda time: knock if time > 0.5 else (0, 0, 0), texture=20)
    assert not any(len(boxes) for _, boxes in watch(road, 3))


def test_a_vehicle_is_followed_through_a_knock():
    assert_finds_all(Road(CARS[:2], camera=lambda time: (3, -2, 0) if time > 2 else (0, 0, 0)), min_iou=0.7)


def test_an_object_that_stops_is_kept_until_it_joins_the_background_and_leaves_no_ghost(monkeypatch):
    monkeypatch.setattr(detector, "MAX_STOP_SECONDS", 5)
    road = Road([Thing(90, 0.2, stop=(1.5, 11))], light=lambda time: 1 - time / 40)
    seen = dict(watch(road, 17))
    for start, end, count in (1, 6, 1), (10, 12.4, 0), (13.8, 14.3, 1), (15.5, 17, 0):
        assert {len(boxes) for time, boxes in seen.items() if start < time < end} == {count}


def test_something_that_appears_without_travelling_cannot_start_a_track():
    model, plain = MotionDetector(), Road().picture(0)
    lit = plain.copy()
    lit[50:80, 100:140] = WHITE
    found = [model.detect(picture, n / 3, "object") for n, picture in enumerate([plain] + [lit] * 12)]
    assert [len(each) for each in found] == [0, 1] + [0] * 11 and found[1].scores < TRAVELLED_SCORE


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 2**16), st.lists(st.floats(0, 9), max_size=6))
def test_any_pictures_at_any_times_give_boxes_within_the_picture(height, width, seed, times):
    model, random = MotionDetector(), np.random.default_rng(seed)
    for time in times:
        blocks = random.choice(np.uint8([0, 0, 0, 120, 255]), (7, 7, 3 if seed % 2 else 1))
        picture = np.broadcast_to(blocks, (7, 7, 3)).repeat(10, 0).repeat(10, 1)[:height, :width].copy()
        boxes = model.detect(picture, time, "object").boxes
        assert (area(boxes) > 0).all() and ((boxes >= 0) & (boxes <= 1 + 1e-9)).all()
        assert model.deadline > time


def test_it_is_known_by_name_and_its_class_can_be_renamed():
    Path("motion").mkdir()  # Such as a folder of results.
    assert locate_model("Motion") == "motion"
    assert get_bundle("motion").manifest.labels == ("object",)
    assert get_bundle("motion", Hints(labels=("bolt",))).manifest.labels == ("bolt",)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(UserError, match="calls whatever moves 'object', so give it no classes"):
        get_bundle("motion").manifest.resolve_classes(["car"])
    with pytest.raises(UserError, match="cannot run on single pictures"):
        open_runner(get_bundle("motion"))
    with pytest.raises(UserError, match="has one class, but 2 labels"):
        get_bundle("motion", Hints(labels=("nut", "bolt")))
