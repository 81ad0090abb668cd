"""`blur` hides an object along its whole way, and everything where the detector has not looked."""

import numpy as np
import pytest

from tests.support.patches import THRESHOLDS
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.evidence import EvidenceSettings
from tracklane.pipeline.domain.stage_messages import FrameMeta, Frames, InferenceResult, RequestId
from tracklane.pipeline.outputs.evidence.blur import Blur
from tracklane.pipeline.processor.blur_spans import BlurSpanMaker
from tracklane.pipeline.transport import blur_spans

RATE = 10
NOISE = np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8)


def camera_with(*blur):
    options = CameraOptions(evidence=EvidenceSettings(blur=blur))
    return Camera(name="door", source="rtsp://camera.example", live=True, options=options)


def watch(client, detected, failed=()):
    """Stores the spans of five seconds in which a faint person walks right, past a parked car."""
    entries = []
    for number in range(5 * RATE):
        request = RequestId(1, number) if number in detected else None
        frame = FrameMeta(number, number / RATE, number / RATE, Size(200, 200), None, request)
        entries.append((b"", Frames("model", [frame])))
        if request:
            boxes = [[number / 100, 0.1, number / 100 + 0.1, 0.3], [0.6, 0.7, 0.9, 0.9]]
            found = boxes, [0.06, 0.9], ["person", "car"], b"", number in failed
            entries.append((b"", InferenceResult(request, "model", THRESHOLDS, *found)))
    blur_spans.store(client, camera_with("person"), BlurSpanMaker(("person",), True).receive(entries))


def sharpness(client, number, camera=None):
    """Whether the person and the car are left as they were in a frame."""
    image = NOISE.copy()
    Blur(client, camera or camera_with("person")).hide(image, number / RATE)
    person, car = np.s_[20:60, 2 * number : 2 * number + 20], np.s_[140:180, 120:180]
    assert all(image[part].std() < 20 or (image[part] == NOISE[part]).all() for part in (person, car))
    return image[person].std() > 20, image[car].std() > 20


def test_an_object_is_hidden_between_its_detections_and_nothing_else_is(client):
    watch(client, range(0, 50, 4))
    assert {sharpness(client, number) for number in range(49)} == {(False, True)}


@pytest.mark.parametrize(
    ("detected", "failed", "unknown"),
    [
        ([8, 12, 16], [], [0, 7, 17, 40]),
        ([0, 4, 30, 34], [], [5, 17, 29]),
        (range(0, 50, 4), [12, 16, 20], [9, 16, 23]),
        ([], [], [0, 20]),
    ],
)
def test_the_whole_picture_is_hidden_where_the_detector_has_not_looked(client, detected, failed, unknown):
    watch(client, detected, failed)
    assert {sharpness(client, number) for number in unknown} == {(False, False)}


def test_a_class_that_was_added_since_hides_the_whole_picture(client):
    watch(client, range(0, 50, 4))
    assert sharpness(client, 10, camera_with("person", "dog")) == (False, False)
