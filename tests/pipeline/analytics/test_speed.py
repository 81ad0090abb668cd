"""Positions and speeds of boxes whose places on the ground are known."""

import msgspec
import numpy as np
import pytest

from tests.support.patches import HEIGHT, WIDTH
from tests.support.road import OVERHEAD, PERSPECTIVE, View
from tracklane.engines.manifest import Size
from tracklane.pipeline.analytics.speed import Speedometer
from tracklane.pipeline.domain.ground import Ground
from tracklane.pipeline.domain.messages import TrackedObject


def speedometer(view, saved=None):
    return Speedometer(msgspec.convert(view.settings["ground"], Ground), view is OVERHEAD, saved)


def measure(meter, box, time, detected=True):
    item = TrackedObject(1, "car", 0.9, np.clip(box, 0, (WIDTH, HEIGHT) * 2).tolist())
    meter.measure([item], Size(HEIGHT, WIDTH), time, detected)
    return item


def jittered(box, random):
    return box + np.tile(np.subtract(box[2:], box[:2]), 2) * random.normal(0, 0.02, 4)


@pytest.mark.parametrize("rate", [1, 3, 30])
@pytest.mark.parametrize(
    ("view", "start", "way"), [(PERSPECTIVE, (0, 50), (0, -1)), (OVERHEAD, (-18, 0), (1, 0))]
)
def test_a_speed_is_steady_despite_jitter_at_any_frame_rate(view, start, way, rate):
    meter, random, speeds = speedometer(view), np.random.default_rng(0), []
    for time in np.arange(0, 4.5, 1 / rate):
        box = view.box(*np.add(start, np.multiply(way, 8 * time)))
        speeds.append(measure(meter, jittered(box, random), time).speed)
    assert speeds[0] is None and speeds[2 * rate :] == pytest.approx([8] * len(speeds[2 * rate :]), rel=0.05)


def test_an_object_that_stops_loses_its_speed_even_if_it_is_not_detected_again():
    meter = speedometer(OVERHEAD)
    speeds = [
        measure(meter, OVERHEAD.box(5 * min(time, 3) - 10, 0), time, detected=time <= 3).speed
        for time in np.arange(0, 7, 0.1)
    ]
    assert speeds[30] == pytest.approx(5, rel=0.01) and speeds[-1] < 0.3


def test_a_box_that_the_edge_cuts_off_gives_no_speed():
    meter = speedometer(OVERHEAD)
    items = [measure(meter, OVERHEAD.box(x, 0), x / 10) for x in np.arange(-25.5, 26, 0.5)]
    assert {item.speed for item in items if item.box[0] == 0 or item.box[2] == WIDTH} == {None}
    assert {item.speed for item in items} == {None, 10} and meter.last_speed(1) == 10
    measure(meter, OVERHEAD.box(25, 0), 10)
    assert meter.last_speed(1) is None


def test_there_is_no_position_beyond_the_horizon():
    level = View(3, 0, PERSPECTIVE.marks)
    assert measure(speedometer(level), level.box(2, 100), 0).position == pytest.approx([2, 100])
    for bottom in (HEIGHT / 2, HEIGHT / 4):
        assert measure(speedometer(level), [300, bottom - 20, 320, bottom], 0).position is None


def test_a_new_calibration_is_not_a_movement():
    meter = speedometer(PERSPECTIVE)
    box = PERSPECTIVE.box(0, 30)
    assert [measure(meter, box, time).speed for time in (0, 1)] == [None, 0]
    assert measure(speedometer(PERSPECTIVE, meter.state), box, 2).speed == 0
    assert measure(speedometer(PERSPECTIVE._replace(height=9), meter.state), box, 3).speed is None
