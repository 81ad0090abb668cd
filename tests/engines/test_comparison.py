"""Comparing a student's detections with its teacher's."""

from hypothesis import given
from hypothesis import strategies as st

from tracklane.engines.comparison import compare
from tracklane.engines.detections import Detections

items = st.lists(
    st.tuples(st.integers(0, 12), st.sampled_from([0.3, 0.9]), st.sampled_from("ab")), max_size=8
)


def found(*rows):
    """Detections from rows of left edge, score and label. Each box is ten steps wide."""
    boxes = [[step / 100, 0, step / 100 + 0.1, 0.1] for step, _, _ in rows]
    return Detections.of(boxes, [row[1] for row in rows], [row[2] for row in rows])


def counts(student, teacher):
    return tuple(map(len, compare(found(*student), 0.5, found(*teacher), 0.5)))


def test_a_faint_box_excuses_the_student_only_when_it_is_the_teachers():
    assert counts([(0, 0.9, "a")], [(1, 0.3, "a")]) == (1, 0, 0)
    assert counts([(0, 0.3, "a")], [(1, 0.9, "a")]) == (0, 1, 0)
    assert counts([(0, 0.9, "a")], [(0, 0.3, "a"), (2, 0.9, "a")]) == (1, 0, 0)


def test_another_place_or_class_is_another_object():
    assert counts([(0, 0.9, "a")], [(4, 0.9, "a")]) == counts([(0, 0.9, "a")], [(0, 0.9, "b")]) == (0, 1, 1)
    assert counts([(0, 0.9, "a"), (1, 0.9, "a")], [(0, 0.9, "a")]) == (1, 0, 1)


@given(items, items)
def test_each_reported_box_counts_once(student, teacher):
    agreed, missed, invented = counts(student, teacher)
    reported, sure = (sum(score > 0.5 for _, score, _ in each) for each in (student, teacher))
    assert agreed + invented == reported and sure - agreed <= missed <= sure and agreed <= len(teacher)
    assert counts(student, student) == (reported, 0, 0)
