"""Where labels are drawn: beside their objects, and over neither an object nor another label."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracklane.engines.boxes import shared_area
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.messages import Attribute, FrameMessage, TrackedObject
from tracklane.pipeline.domain.shapes import Line, Shapes
from tracklane.pipeline.outputs.canvas import BgrCanvas
from tracklane.pipeline.outputs.drawing import Annotator
from tracklane.pipeline.outputs.label_layout import LabelLayout

SIZE, LABEL_HEIGHT, WIDTHS = Size(270, 481), 13, (70, 22)
SMALL_BOXES = st.builds(
    lambda left, top, width, height: (left, top, left + width, top + height),
    *(st.floats(*limits) for limits in ((-30, 490), (-30, 280), (1, 80), (1, 80))),
)


def painted(objects, shapes=None, size=SIZE):
    """Returns the objects of a picture of `SIZE`, drawn on a black image of `size`."""
    image = np.zeros((*size, 3), np.uint8)
    message = FrameMessage(1, "a", "r", 0, 0.0, 0.0, SIZE.width, SIZE.height, "m", 0, objects)
    Annotator(shapes or Shapes()).paint(BgrCanvas(image), message)
    return image


@given(st.lists(SMALL_BOXES, min_size=1, max_size=40))
def test_labels_stay_in_the_picture_and_cover_nothing(boxes):
    layout = LabelLayout(SIZE, LABEL_HEIGHT, boxes)
    places = [layout.place(box, WIDTHS) for box in boxes]
    labels = np.array(
        [(at.left, at.top, at.left + WIDTHS[at.wording], at.top + LABEL_HEIGHT) for at in places if at], float
    )
    assert len(labels) and labels.min() >= 0 and (labels[:, 2:] <= SIZE[::-1]).all()
    assert not shared_area(labels[:, None], np.array(boxes)).any()
    assert not np.triu(shared_area(labels[:, None], labels), 1).any()


def test_every_car_in_a_tight_queue_is_labelled_and_none_is_covered():
    corners = itertools.product(range(150, 300, 32), range(80, 150, 26))
    cars = [TrackedObject(n, "car", 0.9, [x, y, x + 30, y + 24]) for n, (x, y) in enumerate(corners, 1)]
    layout = LabelLayout(SIZE, LABEL_HEIGHT, [car.box for car in cars])
    assert all(layout.place(car.box, WIDTHS) for car in cars)
    image = painted(cars)
    for left, top, right, bottom in (car.box for car in cars):
        inside = image[top + 3 : bottom - 3, left + 3 : right - 3]
        assert inside.any(axis=2).mean() < 0.2  # A thin line to another's label may pass over it.


def test_a_label_stays_on_its_side_while_there_is_room():
    box, blocker = (200, 100, 240, 140), (100, 60, 340, 99)
    moved = LabelLayout(SIZE, LABEL_HEIGHT, [box, blocker]).place(box, WIDTHS)
    assert moved.top >= 140
    assert LabelLayout(SIZE, LABEL_HEIGHT, [box]).place(box, WIDTHS, moved.side) == moved


def test_an_object_that_fills_the_picture_still_gets_a_label():
    box = 0, 0, SIZE.width, SIZE.height
    assert LabelLayout(SIZE, LABEL_HEIGHT, [box]).place(box, WIDTHS)


def test_a_label_shows_five_digits_of_the_id_and_any_speed():
    def car(track_id, **fields):
        return painted([TrackedObject(track_id, "car", 0.9, [100, 100, 200, 200], **fields)])

    assert (car(63_387_664_012_345) == car(12_345)).all() and (car(12_345) != car(22_345)).any()
    assert (car(1, speed=10.0) != car(1, speed=20.0)).any()


def test_a_label_shows_the_start_of_any_attributes_value():
    def car(value):
        return painted(
            [TrackedObject(1, "car", 0.9, [20, 100, 90, 200], attributes={"a": Attribute(value, 1)})]
        )

    assert (car("van") != car("bus")).any() and (car("A\0B\nC\ud800") == car("A B C ")).all()
    assert (car("x" * 30) == car("x" * 200)).all() and not car("x" * 200)[:, -50:].any()


def test_a_stretched_picture_gets_stretched_boxes_and_lines():
    shapes = Shapes({"gate": Line(((0.9, 0), (0.9, 1)), ("car",))})
    image = painted([TrackedObject(1, "car", 0.9, [100, 100, 200, 200])], shapes, Size(270, 962))
    assert image[180, [200, 400, 866]].any(axis=1).all() and not image[180, 100].any()
