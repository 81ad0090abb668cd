"""Detections of a whole view and of its crops become one result, with one box for each object."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import MeddledRunner
from tracklane.engines.backends import open_runner
from tracklane.engines.colours import SIGNATURE_LENGTH
from tracklane.engines.crops import detect_views, merge_views
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector
from tracklane.engines.manifest import Size
from tracklane.engines.views import Crop, Views

SIZE = Size(144, 256)
CROP = 0.5, 0.5, 0.7, 0.7


def found(*boxes, score=0.9, label="person", colour=0):
    count = len(boxes)
    return Detections.of(boxes, [score] * count, [label] * count, bytes([colour]) * count * SIGNATURE_LENGTH)


def within(crop, box):
    """Returns what a crop shows of a box of the picture, in the crop's own fractions."""
    return ((np.reshape(box, (2, 2)) - crop[:2]) / np.subtract(crop[2:], crop[:2])).clip(0, 1).ravel()


def test_a_far_object_gets_the_crops_box_and_colours():
    true, rough = [0.55, 0.55, 0.57, 0.6], [0.54, 0.54, 0.6, 0.62]
    merged = merge_views(
        found(rough, colour=1), SIZE, [(CROP, found(within(CROP, true), score=0.6, colour=2))]
    )
    np.testing.assert_allclose(merged.boxes, [true])
    assert (merged.colours == 2).all()


@pytest.mark.parametrize(
    "shown", [[0.6, 0, 1, 1], [0.62, 0.04, 0.96, 0.95]], ids=["up to the border", "short of it"]
)
def test_a_part_of_a_near_object_is_no_second_object(shown):
    near = [0.62, 0.3, 0.8, 0.9]
    assert merge_views(found(near, score=0.6), SIZE, [(CROP, found(shown))]).boxes.tolist() == [near]


def test_the_pictures_edge_cuts_nothing_off():
    corner = 0.8, 0.8, 1.0, 1.0
    assert len(merge_views(found(), SIZE, [(corner, found([0.9, 0.7, 1, 1], [0, 0.7, 0.1, 1]))])) == 1


def test_other_classes_and_one_views_own_overlaps_are_left_alone():
    box, beside = [0.2, 0.2, 0.4, 0.8], [0.22, 0.2, 0.42, 0.8]
    views = [(CROP, found(box, beside)), (CROP, found(box, label="bicycle"))]
    assert sorted(merge_views(found(), SIZE, views).labels) == ["bicycle", "person", "person"]


corners = st.tuples(st.floats(0.3, 0.5), st.floats(0.3, 0.5))


@given(corners, st.lists(corners, min_size=1, max_size=3))
def test_an_object_that_every_view_reports_is_found_once_and_whole(corner, crop_corners):
    box = np.array([*corner, corner[0] + 0.03, corner[1] + 0.06])
    crops = [(x, y, x + 0.15, y + 0.15) for x, y in crop_corners]
    views = [(crop, found(within(crop, box), score=0.95)) for crop in crops]
    np.testing.assert_allclose(merge_views(found(box), SIZE, views).boxes, [box])


def test_crops_share_batches_with_whole_views_and_go_back_to_their_own_picture(patch_model):
    blank = np.zeros((*SIZE, 3), np.uint8)
    red = blank.copy()
    red[36:72, 64:128, 0] = 255
    batches = []
    runner = MeddledRunner(open_runner(patch_model), lambda pictures: batches.append(len(pictures)))
    runner.max_batch = 4
    pictures = [Views(blank, [Crop(CROP, blank)]), Views(blank), Views(blank, [Crop(CROP, red)])]
    results = detect_views(Detector(patch_model.manifest, runner), pictures, SIZE)
    assert batches == [4, 1] and [len(each) for each in results] == [0, 0, 1]
    np.testing.assert_allclose(results[2].boxes, [[0.55, 0.55, 0.6, 0.6]])
