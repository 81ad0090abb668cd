"""One object gets one track and one label, whatever the detector calls it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.patches import THRESHOLDS
from tracklane.engines.boxes import iou
from tracklane.engines.detections import Detections
from tracklane.pipeline.tracking.algorithm import Tracker
from tracklane.pipeline.tracking.classes import leaders_of

VEHICLES = ("car", "truck", "bus")
CAR = np.array([0.1, 0.5, 0.3, 0.65])
PERSON = np.array([0.1, 0.3, 0.2, 0.7])
BICYCLE = np.array([0.05, 0.5, 0.25, 0.78])
STEP = np.array([0.03, 0, 0.03, 0])
"""How far a moving object goes from one detection to the next."""


def detections_of(rows):
    """Each row is a label, a box and optionally a score."""
    scores = [row[2] if len(row) > 2 else 0.9 for row in rows]
    return Detections.of([row[1] for row in rows], scores, [row[0] for row in rows])


def play(scene, classes=(), count=12):
    """Tracks what `scene(n)` detects, three times a second. Returns each change's kind, ID and label."""
    tracker = Tracker()
    for number in range(count):
        tracker.advance(1 / 3, None)
        tracker.update(detections_of(scene(number)), THRESHOLDS, classes)
    return [change[:3] for change in tracker.take_changes()]


def started(changes):
    return sorted(label for kind, _, label in changes if kind == "started")


@pytest.mark.parametrize("classes", [(), VEHICLES])
def test_a_van_that_is_three_classes_at_once_is_one_track(classes):
    def scene(n):
        box = CAR + n * STEP
        return [("truck", box + 0.01, 0.7), ("car", box, 0.9), ("bus", box - 0.01, 0.85)]

    assert play(scene, classes) == [("started", 1, "car")]


@pytest.mark.parametrize("labels", [VEHICLES, ("saloon", "estate", "coach")], ids=["known", "the user's own"])
def test_the_label_is_a_vote(labels):
    usual, first, rare = labels

    def scene(n):
        return [({0: first, 6: rare, 9: first}.get(n, usual), CAR + n * STEP)]

    assert play(scene) == [("started", 1, first), ("relabelled", 1, usual)]


def test_a_named_class_is_favoured_but_cannot_win_alone():
    def van(n):
        return [("truck", CAR + n * STEP, 0.9), ("car", CAR + n * STEP, 0.8)]

    def car(n):
        return [("truck" if n % 5 == 4 else "car", CAR + n * STEP)]

    assert play(van, ("car",)) == [("started", 1, "car")]
    assert play(car, ("truck",)) == []


def test_a_track_that_turns_out_to_be_of_another_class_ends():
    def scene(n):
        return [("bus" if n else "car", CAR + n * STEP)]

    assert play(scene, ("car",)) == [("started", 1, "car"), ("ended", 1, "car")]


def test_a_car_that_is_taken_for_a_phone_is_followed_but_a_bench_is_no_car():
    def car(n):
        return [("car" if n in (0, 1, 11) else "cell phone", CAR + n * STEP)]

    def bench(n):
        return [("bench" if n else "car", CAR)]

    assert play(car, VEHICLES) == [("started", 1, "car")]
    assert play(bench, VEHICLES)[-1] == ("ended", 1, "car")


@pytest.mark.parametrize(
    ("label", "box"),
    [("bicycle", [0.05, 0.45, 0.25, 0.7]), ("bicycle", PERSON), ("backpack", [0.1, 0.35, 0.17, 0.55])],
    ids=["beside a bicycle", "behind a bicycle", "with a bag"],
)
def test_a_person_and_their_things_stay_two_objects(label, box):
    changes = play(lambda n: [("person", PERSON + n * STEP), (label, box + n * STEP)])
    assert sorted(change[::2] for change in changes) == [("started", label), ("started", "person")]


@pytest.mark.parametrize("mount", ["bicycle", "motorcycle"])
def test_a_rider_is_no_pedestrian_even_where_the_mount_is_missed(mount):
    def scene(n):
        return [("person", PERSON + n * STEP), (mount, BICYCLE + n * STEP)][: 1 if n % 3 == 2 else 2]

    assert play(scene, ("person",)) == []
    assert started(play(scene)) == [mount]


def test_walking_past_parked_bicycles_is_not_riding():
    def scene(n):
        rack = [("bicycle", BICYCLE + place * STEP) for place in (4, 9, 14)]
        return [("person", PERSON + n * STEP), *rack]

    assert play(scene, ("person",), count=20) == [("started", 1, "person")]


def test_a_class_that_flickers_up_once_is_no_track():
    def scene(n):
        tie = [("tie", np.array([0.14, 0.4, 0.16, 0.5]) + n * STEP, 0.99)]
        return [("person", PERSON + n * STEP), *(tie if n in (3, 8) else [])]

    assert play(scene) == [("started", 1, "person")]


def test_a_part_of_a_tracked_object_is_no_second_track():
    def scene(n):
        legs = [("person", np.array([0.1, 0.55, 0.2, 0.7]) + n * STEP)]
        return [("person", PERSON + n * STEP), *(legs if n in (3, 4, 8) else [])]

    assert play(scene, ("person",)) == [("started", 1, "person")]


rows = st.tuples(
    st.sampled_from(["car", "truck", "person", "bicycle", "kite"]),
    st.floats(0, 0.1).map(lambda shift: CAR + shift),
    st.floats(0.2, 1),
)


@given(st.lists(rows, max_size=8))
def test_every_duplicate_overlaps_a_better_leader_of_another_class(found):
    detections = detections_of(found)
    leaders = leaders_of(detections, 0.5)
    overlaps = iou(detections.boxes, detections.boxes)
    for row, leader in enumerate(leaders):
        assert leaders[leader] == leader
        if leader != row:
            assert overlaps[row, leader] > 0.5 and detections.scores[leader] >= detections.scores[row]
            assert detections.labels[row] != detections.labels[leader]
