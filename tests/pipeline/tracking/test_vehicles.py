"""How the tracker follows what is fast, and what comes and goes at the picture's edge."""

import numpy as np
import pytest

from tests.support.patches import THRESHOLDS
from tracklane.engines.detections import Detections
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, MotionField
from tracklane.pipeline.tracking.algorithm import Tracker

RATE, DETECT_EVERY = 24, 8
STILL = MotionField(np.zeros((36, 64, 2), np.int16))
ONE_COLOUR = bytes([100]) * 96


def play(scene, seconds, label="car", motion=lambda time: None):
    """Tracks the corner boxes of `scene(time)`, which all look alike.

    Returns the tracker's changes, and the IDs with the left edges of their boxes in each frame.
    """
    tracker, frames = Tracker(), []
    for frame in range(round(seconds * RATE)):
        tracker.advance(1 / RATE, motion(frame / RATE))
        if frame % DETECT_EVERY == 0:
            boxes = np.clip(np.reshape(scene(frame / RATE), (-1, 4)), 0, 1)
            boxes = boxes[(boxes[:, 2:] - boxes[:, :2] > 0.01).all(axis=1)]
            found = Detections.of(boxes, [0.9] * len(boxes), [label] * len(boxes), ONE_COLOUR * len(boxes))
            tracker.update(found, THRESHOLDS, [label])
        frames.append({each.id: each.box[0] / 1000 for each in tracker.objects(1000, 1000)})
    return tracker.take_changes(), frames


def starts(changes):
    return [change for change in changes if change.kind == "started"]


def car(left, top=0.5):
    return [left, top, left + 0.12, top + 0.08]


@pytest.mark.parametrize("direction", [1, -1], ids=["towards", "away"])
def test_a_car_keeps_its_id_in_perspective_through_a_miss(direction):
    def scene(time):
        distance = 34 - direction * 13 * (time - 2)
        left, top, right, bottom = np.array([1, 4, 3, 5.5]) / distance + (0.4, 0.1, 0.4, 0.1)
        return [] if round(time * 3) == 6 + 3 * direction else [left, top, right, bottom]

    assert len(starts(play(scene, 4)[0])) == 1


def test_a_fast_car_keeps_its_id_where_optical_flow_misses_it():
    changes, frames = play(lambda time: car(0.35 * time), 2.4, motion=lambda time: STILL)
    assert len(starts(changes)) == 1
    assert frames[-1] == {1: pytest.approx(0.35 * (2.4 - 1 / RATE), abs=0.02)}


def test_the_id_of_a_car_that_has_left_does_not_go_to_one_that_comes_in():
    def scene(time):
        return [car(0.5 + 0.25 * time), car(1 - 0.25 * (time - 2.2), 0.52)]

    assert list(play(scene, 4)[1][-1]) == [2]


def test_the_id_of_a_car_that_vanished_does_not_go_to_the_next_that_stops_there():
    def scene(time):
        return car(0.5) if time < 20 else car(min(0.1 + 0.2 * (time - 20), 0.5))

    assert play(scene, 30)[1][-1] == {2: pytest.approx(0.5, abs=0.01)}


def test_a_path_begins_at_the_edge_that_the_car_came_through():
    (entered,) = starts(play(lambda time: car(-0.2 + 0.3 * time) if time > 0.9 else [], 2, motion=carried)[0])
    (appeared,) = starts(play(lambda time: car(0.2 + 0.3 * time) if time > 0.9 else [], 2, motion=carried)[0])
    assert entered.first_box[0] == pytest.approx(0, abs=0.01)
    assert appeared.first_box[0] == pytest.approx(0.56, abs=0.01)


def carried(time):
    """Returns the motion of a lane in which everything drives at 0.3 picture widths a second."""
    cells = STILL.cells.copy()
    cells[17:22, :, 0] = 0.3 / RATE * STEPS_PER_PICTURE
    return MotionField(cells)


def test_someone_who_walks_in_from_the_bottom_has_one_id():
    # A head, then shoulders, then the body. The detector stops a little short of the edge.
    boxes = [
        [0.28, 0.76, 0.43, 1],
        [0.32, 0.51, 0.63, 0.99],
        [0.41, 0.28, 0.63, 0.98],
        [0.45, 0.2, 0.66, 0.99],
    ]
    changes, frames = play(lambda time: boxes[min(round(time * 3), 3)], 3, "person")
    assert len(starts(changes)) == 1 and list(frames[-1]) == [1]


def test_vectors_that_point_anywhere_are_not_the_cameras_motion():
    random = np.random.default_rng(0)

    def scrambled(time):
        return MotionField((random.uniform(-0.2, 0.1, (36, 64, 2)) * STEPS_PER_PICTURE).astype(np.int16))

    _, frames = play(lambda time: car(0.4), 2, motion=lambda time: scrambled(time) if time > 1 else STILL)
    assert all(frame == {1: pytest.approx(0.4, abs=0.01)} for frame in frames)
