"""Box arithmetic, fitting pictures to input sizes, colour signatures and blending."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from tracklane.engines.boxes import iou, to_centred, to_corners
from tracklane.engines.colours import colour_signatures
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector
from tracklane.engines.manifest import InputSpec, Size

corner, side = st.floats(-100, 100), st.floats(0.01, 100)
boxes = st.lists(st.tuples(corner, corner, side, side), max_size=8).map(
    lambda rows: np.array([[x, y, x + w, y + h] for x, y, w, h in rows]).reshape(-1, 4)
)
pictures = st.builds(Size, st.integers(1, 8000), st.integers(1, 8000))
BUCKETS = (Size(256, 416), Size(320, 416), Size(416, 416), Size(416, 256))


@given(boxes)
def test_centred_boxes_convert_back(corners):
    np.testing.assert_allclose(to_corners(to_centred(corners)), corners, atol=1e-9)


@given(boxes, boxes)
def test_iou_agrees_with_torchvision(first, second):
    np.testing.assert_allclose(
        iou(first, second), box_iou(torch.tensor(first), torch.tensor(second)), atol=1e-9
    )


def test_a_box_without_area_overlaps_nothing():
    assert iou(np.zeros((1, 4)), np.zeros((1, 4))) == 0


@given(pictures)
def test_a_letterboxed_picture_fits_keeps_its_shape_and_is_as_large_as_in_a_square(picture):
    size, content = InputSpec("letterbox", BUCKETS).place(picture)
    assert 1 <= content.height <= size.height and 1 <= content.width <= size.width
    assert content == pytest.approx([side * 416 / max(picture) for side in picture], abs=1)


@pytest.mark.parametrize(
    ("picture", "size"), [((1080, 1920), (256, 416)), ((480, 640), (320, 416)), ((1920, 1080), (416, 256))]
)
@pytest.mark.parametrize("fit", ["letterbox", "stretch"])
def test_the_nearest_bucket_is_chosen(fit, picture, size):
    assert InputSpec(fit, BUCKETS).place(Size(*picture)).size == size


def test_detections_are_filtered_together_and_checked():
    found = Detections.of([[0, 0, 1, 1], [0, 0, 0.5, 0.5]], [0.9, 0.4], ["cat", "dog"])
    assert found.only(["dog"]).boxes.tolist() == [[0, 0, 0.5, 0.5]]
    assert len(found.only([])) == 2 and found.only(["cow"]).boxes.shape == (0, 4)
    with pytest.raises(ValueError, match="2 scores"):
        Detections.of([[0, 0, 1, 1]], [0.9, 0.4], ["cat", "dog"])


def test_colours_tell_apart_what_is_worn_above_and_below():
    picture = np.zeros((100, 300, 3), np.uint8)
    picture[:50, :200], picture[50:, 200:] = 255, 255
    signatures = colour_signatures(picture, np.array([[n / 3, 0, (n + 1) / 3, 1] for n in range(3)]))
    assert (signatures[0] == signatures[1]).all() and signatures[0].astype(int) @ signatures[2] == 0


def test_blending_averages_near_repeats_of_one_class_only(patch_model):
    rows = [
        [10, 10, 50, 50, 0.9, 0],
        [14, 10, 54, 50, 0.3, 0],
        [12, 10, 52, 50, 0.8, 1],
        [40, 10, 80, 50, 0.7, 0],
    ]
    runner = SimpleNamespace(run=lambda _: np.array([rows], np.float32))
    for blend, lefts in ((False, [10, 12, 40]), (True, [11, 12, 40])):
        detector = Detector(patch_model.manifest, runner, blend)
        (found,) = detector.detect([np.zeros((100, 100, 3), np.uint8)], Size(100, 100))
        assert 100 * found.boxes[:, 0] == pytest.approx(lefts)
