"""How the tracker starts, follows, loses and ends tracks, in small made-up scenes."""

from unittest.mock import ANY

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.patches import THRESHOLDS
from tracklane.engines.boxes import to_centred
from tracklane.engines.colours import colour_signatures
from tracklane.engines.detections import Detections
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, STILL, UNKNOWN, MotionField
from tracklane.pipeline.tracking.algorithm import Tracker, carry_forward
from tracklane.pipeline.tracking.state import TrackerState

FRAME = 1 / 25


def seen(*lefts, score=0.9, label="person", shades=()):
    """Returns detections of boxes with these left edges, each optionally of one shade of grey."""
    boxes = [[left, 0.3, left + 0.1, 0.7] for left in lefts]
    whole = np.array([[0.0, 0, 1, 1]])
    colours = b"".join(
        colour_signatures(np.full((4, 4, 3), shade, np.uint8), whole).tobytes() for shade in shades
    )
    return Detections.of(boxes, [score] * len(lefts), [label] * len(lefts), colours)


def moving(dx=0.0):
    """Returns a motion field in which the band that holds the objects moves by `dx` and nothing else."""
    cells = np.zeros((36, 64, 2), np.int16)
    cells[10:21, :, 0] = dx * STEPS_PER_PICTURE
    return MotionField(cells)


def step(tracker, detections=None, motion=None, seconds=FRAME, classes=("person",)):
    """Runs one frame, and returns the left edge of each visible object by its ID, in thousandths."""
    tracker.advance(seconds, motion)
    if detections is not None:
        tracker.update(detections, THRESHOLDS, classes)
    return {item.id: item.box[0] for item in tracker.objects(1000, 1000)}


def test_scores_decide_how_a_track_starts():
    assert step(Tracker(), seen(0.1, score=0.3)) == {}
    assert step(Tracker(7), seen(0.1)) == {7: 100}
    tracker = Tracker()
    assert step(tracker, seen(0.1, score=0.6)) == {None: 100} and tracker.take_changes() == []
    assert step(tracker, seen(0.1, score=0.6)) == {1: 100}
    assert tracker.take_changes() == [
        ("started", 1, "person", pytest.approx(to_centred(seen(0.1).boxes)[0].tolist()))
    ]
    assert step(tracker, seen(0.1, score=0.3)) == {1: 100}


def test_motion_moves_a_track_between_detections():
    tracker = Tracker()
    step(tracker, seen(0.1))
    for _ in range(10):
        found = step(tracker, motion=moving(0.01))
    assert found == {1: pytest.approx(200, abs=1)}
    assert step(tracker, motion=MotionField(np.full((36, 64, 2), UNKNOWN, np.int16))) == {
        1: pytest.approx(210, abs=2)
    }


def test_a_track_stays_exactly_where_it_is_for_as_long_as_frames_are_still():
    tracker = Tracker()
    for frame in range(10):
        before = step(tracker, seen(0.1 + 0.01 * frame), moving(0.01))
    assert not any(tracker.advance(1.0, STILL) for _ in range(300))
    assert step(tracker, motion=STILL) == before
    assert step(tracker, seen(0.19), moving()) == {1: pytest.approx(190, abs=2)}


def test_a_lost_track_ends_in_a_still_scene_and_advance_tells_of_every_change():
    tracker = Tracker()
    for _ in range(5):
        step(tracker, seen(0.1, 0.5, label="car"), moving(), classes=())
    found = [step(tracker, seen(0.1, label="car"), moving(), classes=())]
    tracker.take_changes()
    ended, told = [], []
    for _ in range(100):
        told.append(tracker.advance(FRAME, STILL))
        found.append({item.id: item.box[0] for item in tracker.objects(1000, 1000)})
        ended += (changes := tracker.take_changes())
        assert told[-1] or (found[-1] == found[-2] and not changes)
    assert (list(found[0]), list(found[-1])) == ([1, 2], [1])
    assert [change[:2] for change in ended] == [("ended", 2)] and sum(told) < 20


@pytest.mark.parametrize(("gap", "needed"), [(8, 3), (15, 2)])
def test_a_doubtful_track_is_confirmed_as_soon_when_detections_are_rare(gap, needed):
    tracker = Tracker()
    step(tracker, seen(), classes=())
    ids = []
    for frame in range(3 * gap):
        found = step(tracker, None if frame % gap else seen(0.1, score=0.6), moving(), classes=())
        ids += [] if frame % gap else found
    assert ids.index(1) + 1 == needed


@pytest.mark.parametrize(("left", "ids"), [(0.425, [1]), (0.445, [1, 2])])
def test_a_second_box_that_mostly_coincides_with_a_vehicle_gets_no_id(left, ids):
    tracker = Tracker()
    step(tracker, seen(0.4, label="car"), classes=())
    for _ in range(6):
        found = step(tracker, seen(0.4, left, label="car"), seconds=0.2, classes=())
    assert [each for each in found if each] == ids


def test_something_rushing_past_does_not_drag_a_track_along():
    tracker = Tracker()
    for _ in range(25):
        step(tracker, seen(0.1), moving())
    for _ in range(5):
        found = step(tracker, motion=moving(0.03))
    assert found == {1: pytest.approx(100, abs=1)}


@pytest.mark.parametrize(("hidden_frames", "identity"), [(40, 1), (100, 2)])
def test_a_hidden_object_keeps_its_id_for_a_while(hidden_frames, identity):
    tracker = Tracker()
    for frame in range(25):
        step(tracker, seen(0.005 * frame))
    assert all(step(tracker, seen()) == {} for _ in range(hidden_frames))
    assert list(step(tracker, seen(0.005 * (25 + hidden_frames)))) == [identity]


def test_colours_settle_who_is_who_but_a_change_of_light_breaks_no_track():
    tracker = Tracker()
    step(tracker, seen(0.40, 0.46, shades=(20, 230)))
    swapped = step(tracker, seen(0.45, 0.41, shades=(20, 230)), seconds=0.25)
    assert swapped[1] > swapped[2]
    tracker = Tracker()
    step(tracker, seen(0.4, shades=[20]))
    assert step(tracker, seen(0.4, shades=[230])) == {1: 400}


def test_tracks_end_when_the_detector_stops_but_not_when_frames_are_rare():
    tracker = Tracker()
    step(tracker, seen(0.1))
    assert step(tracker, seen(0.1), moving(), seconds=60) == {1: 100}
    assert [step(tracker, motion=moving(), seconds=1) for _ in range(31)][-2:] == [{1: 100}, {}]
    assert tracker.take_changes()[-1] == ("ended", 1, "person", ())


@pytest.mark.parametrize("after", [0, -0.02], ids=["stop", "bounce"])
def test_a_sudden_turn_keeps_the_id(after):
    tracker, left = Tracker(), 0.1
    for frame in range(49):
        shift = 0.02 if frame < 26 else after
        left += shift
        found = step(tracker, None if frame % 8 else seen(left), moving(shift))
        assert list(found) == [1]
        if not 26 <= frame < 32:  # Between the turn and the next detection, the track coasts.
            assert found[1] == pytest.approx(1000 * left, abs=3)


def test_an_object_that_brakes_hard_is_followed_without_detections():
    tracker, left = Tracker(), 0.1
    step(tracker, seen(left))
    for shift in np.linspace(0.02, -0.02, 50):
        left += shift
        assert step(tracker, motion=moving(shift)) == {1: pytest.approx(1000 * left, abs=3)}


def test_something_fast_is_followed_from_its_first_frame():
    tracker = Tracker()
    step(tracker, seen(0.08))
    assert [step(tracker, motion=moving(0.08))[1] for _ in range(8)] == pytest.approx(
        range(160, 800, 80), abs=2
    )


@pytest.mark.parametrize("bounded", [True, False])
def test_a_box_that_enters_as_a_sliver_grows_to_the_object(bounded):
    tracker = Tracker(bounded=bounded)
    for frame in range(1, 31):
        right = 0.005 * frame
        found = step(tracker, Detections.of([[max(0, right - 0.1), 0.3, right, 0.7]], [0.9], ["person"]))
    assert list(found) == [1] and tracker.objects(1000, 1000)[0].box == pytest.approx(
        [50, 300, 150, 700], abs=8
    )


def test_a_box_grows_with_the_motion_under_it():
    cells = np.zeros((36, 64, 2), np.int16)
    cells[..., 1] = (np.linspace(-0.5, 0.5, 36) * 0.02 * STEPS_PER_PICTURE)[:, None]
    tracker = Tracker()
    step(tracker, seen(0.4))
    for _ in range(8):
        step(tracker, motion=MotionField(cells))
    _, top, _, bottom = tracker.objects(1000, 1000)[0].box
    assert 420 < bottom - top < 400 * 1.02**8


def test_an_object_that_stands_for_hours_keeps_its_id_through_misses_and_long_occlusion():
    tracker, random = Tracker(), np.random.default_rng(0)
    for second in range(3 * 3600):
        hidden = second > 300 and (second % 1800 < 90 or random.random() < 0.1)
        detections = seen() if hidden else seen(0.4 + random.normal(0, 0.003), shades=[100])
        found = step(tracker, None if second % 5 else detections, moving(), seconds=1)
    assert tracker.take_changes() == [("started", 1, "person", ANY)] and found == {
        1: pytest.approx(400, abs=10)
    }
    for _ in range(125):
        step(tracker, seen(), moving(), seconds=1)
    assert tracker.take_changes() == [("ended", 1, "person", ())]


def test_a_missed_object_is_shown_only_briefly_and_only_behind_another():
    tracker = Tracker()
    for _ in range(10):
        step(tracker, seen(0.1, 0.4, 0.45))
    shown = [sorted(step(tracker, seen(0.4))) for _ in range(20)]
    assert shown == [[2, 3]] * 13 + [[2]] * 7


def test_a_jolted_camera_is_worked_out_from_the_detections_alone():
    tracker, random = Tracker(bounded=False), np.random.default_rng(0)
    corners = np.column_stack([np.linspace(0, 3, 12), random.uniform(0, 1, 12)])
    sizes = random.uniform(0.8, 1.6, (12, 1)) * (0.1, 0.3)
    for frame in range(100):
        corners[:, 0] += 0.06 * np.sin(frame) * min(1, frame / 20)
        step(tracker, Detections.of(np.hstack([corners, corners + sizes]), [0.9] * 12, ["person"] * 12))
        ids, *_, boxes = tracker.visible_tracks()
        assert ids.tolist() == list(range(1, 13)) and np.allclose(
            boxes[:, :2], corners + sizes / 2, atol=0.01
        )


def test_nothing_piles_up_as_objects_come_and_go():
    tracker = Tracker()
    for frame in range(5000):
        step(tracker, seen(frame % 7 / 7) if frame % 100 == 0 else seen())
        assert len(tracker) <= 1
    assert len(tracker.take_changes()) == 100


def test_late_detections_are_carried_forward():
    carried = carry_forward(seen(0.1), [moving(0.01), None, moving(0.02)])
    assert carried.boxes[0] == pytest.approx([0.14, 0.3, 0.24, 0.7], abs=1e-3)


LABELS = ("person", "bicycle", "car", "truck", "bus", "bench", "kite")
objects = st.tuples(
    st.floats(0, 0.9), st.floats(0, 0.9), st.floats(1e-4, 0.5), st.floats(0.2, 1), st.sampled_from(LABELS)
)
detections = st.lists(objects, max_size=6).map(
    lambda rows: Detections.of(
        [[x, y, x + side, y + side] for x, y, side, _, _ in rows],
        [score for *_, score, _ in rows],
        [label for *_, label in rows],
    )
)
frames = st.tuples(st.none() | detections, st.none() | st.floats(-0.2, 0.2).map(moving), st.floats(0, 5))


@given(st.lists(frames, max_size=25), st.sampled_from([(), ("person",), ("car", "bench")]))
def test_ids_are_sound_and_a_restored_tracker_goes_on_alike(story, classes):
    tracker, restored = Tracker(), Tracker()
    alive, ever = {}, set()
    for frame in story:
        restored = Tracker.restore(
            msgspec.json.decode(msgspec.json.encode(restored.save()), type=TrackerState)
        )
        step(tracker, *frame, classes)
        step(restored, *frame, classes)
        changes, shown = tracker.take_changes(), tracker.objects(640, 480)
        assert (changes, shown) == (restored.take_changes(), restored.objects(640, 480))
        for change in changes:
            if change.kind == "started":
                assert change.id not in ever
                alive[change.id] = change.label
                ever.add(change.id)
            elif change.kind == "relabelled":
                assert alive[change.id] != change.label
                alive[change.id] = change.label
            else:
                assert alive.pop(change.id) == change.label
        assert alive == tracker.confirmed_labels()
        assert not classes or all(item.label in classes for item in shown)
        identities = [item.id for item in shown if item.id]
        assert len(set(identities)) == len(identities) and set(identities) <= set(alive)
        assert all(
            0 <= left < right <= 640 and 0 <= top < bottom <= 480
            for left, top, right, bottom in (item.box for item in shown)
        )
