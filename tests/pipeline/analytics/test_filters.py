"""Which detections a camera's limits and masks reject, and what becomes of their tracks."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.patches import THRESHOLDS
from tracklane.engines.boxes import area, shared_area, to_centred
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import Size
from tracklane.pipeline.analytics.filters import DetectionFilter, Reason
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.domain.stage_messages import FrameMeta, Frames, InboxEntry, InferenceResult, RequestId
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.processor.camera_processor import CameraProcessor
from tracklane.pipeline.processor.checkpoint import Checkpoint

RATE = 10
SMALL, LARGE = [0.1, 0.4, 0.2, 0.45], [0.5, 0.2, 0.9, 0.8]


def rectangle(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def found(*rows):
    """Makes detections from rows of a label, a score and a corner box."""
    return Detections.of([row[2] for row in rows], [row[1] for row in rows], [row[0] for row in rows])


def reasons(*rows, classes=(), masks=(), **options):
    detection_filter = DetectionFilter(CameraOptions(**options), dict(enumerate(masks)))
    return list(detection_filter.judge(found(*rows), THRESHOLDS, classes).reasons)


def walker(x):
    return "person", 0.9, [x - 0.04, 0.3, x + 0.04, 0.7]


class Scene:
    """A camera's processor, which is given the detections of every frame."""

    def __init__(self, masks=(), classes=(), **options):
        self.events, self.frame, self._classes = [], 0, classes
        self._start(Status(added=1, run="r", live=False), Checkpoint(), masks, options)

    def change(self, masks=(), **options):
        """Carries on from a checkpoint under new settings, as the tracker stage does."""
        checkpoint = msgspec.json.decode(msgspec.json.encode(self.processor.checkpoint()), type=Checkpoint)
        self._start(self.processor.status, checkpoint, masks, options)

    def show(self, *rows, times=1):
        """Plays frames with these detections, and returns the objects of the last."""
        for _ in range(times):
            request, pts = RequestId(1, self.frame), self.frame / RATE
            result = InferenceResult.of(request, "m", THRESHOLDS, found(*rows))
            result.classes = self._classes
            frames = Frames("m", [FrameMeta(self.frame, pts, pts, Size(1000, 1000), None, request)])
            self.frame += 1
            entries = [InboxEntry(StreamId(self.frame, n), each) for n, each in enumerate([frames, result])]
            self.processor.receive(entries, pts)
            self.processor.process(pts)
            (message,) = self.processor.output.frames
            self.events += [event.type for event in self.processor.output.events]
            self.processor.output.clear()
        return message.objects

    def _start(self, status, checkpoint, masks, options):
        shapes = Shapes(
            {"gate": ((0.5, 0), (0.5, 1))},
            {"all": Zone(rectangle(0, 0, 1, 1))},
            {f"mask {number}": points for number, points in enumerate(masks)},
        )
        self.processor = CameraProcessor("c", shapes, CameraOptions(**options), status, checkpoint)


def test_each_limit_applies_to_its_own_class():
    rows = ("car", 0.9, SMALL), ("car", 0.9, LARGE), ("traffic light", 0.6, [0, 0.5, 0.1, 0.6])
    assert reasons(*rows) == [Reason.NONE] * 3
    assert reasons(*rows, min_size=0.08) == [Reason.MIN_SIZE, Reason.NONE, Reason.NONE]
    assert reasons(*rows, max_size={"Car": 0.08}) == [Reason.NONE, Reason.MAX_SIZE, Reason.NONE]
    assert reasons(*rows, min_score={"traffic_light": 0.7}) == [Reason.NONE, Reason.NONE, Reason.MIN_SCORE]
    assert reasons(*rows, classes=["car"], min_size=0.2) == [Reason.MIN_SIZE, Reason.NONE, Reason.CLASS]
    assert reasons(("car", 0.3, SMALL)) == [Reason.WEAK] and reasons(min_size=0.1) == []


def test_an_object_does_not_escape_a_limit_under_another_class():
    car, truck, boat = ("car", 0.8, SMALL), ("truck", 0.7, SMALL), ("boat", 0.99, SMALL)
    wanted = "car", "truck"
    assert reasons(car, truck, boat, classes=wanted, min_size={"car": 0.1}) == [Reason.MIN_SIZE] * 3
    # A lorry that is faintly a car as well is judged as a lorry.
    rows = ("truck", 0.9, LARGE), ("car", 0.3, LARGE)
    assert reasons(*rows, max_size={"car": 0.3}) == [Reason.NONE, Reason.MAX_SIZE]


def test_each_rejection_is_explained():
    rows = ("car", 0.8, SMALL), ("truck", 0.7, SMALL), ("truck", 0.9, LARGE), ("car", 0.6, LARGE)
    detection_filter = DetectionFilter(CameraOptions(min_size={"car": 0.1}), {})
    assert detection_filter.explain(found(*rows), THRESHOLDS, ()) == [
        (Reason.MIN_SIZE, "its height of 0.050 is below the min_size of 0.1"),
        (Reason.MIN_SIZE, "as a car, its height of 0.050 is below the min_size of 0.1"),
        (Reason.NONE, ""),
        (Reason.DUPLICATE, "it is the same object as the truck"),
    ]
    assert detection_filter.explain(found(), THRESHOLDS, ()) == []


def test_a_min_score_below_the_models_starts_tracks():
    faint = ("car", 0.3, SMALL), ("bus", 0.3, LARGE)
    assert Scene().show(*faint, times=10) == []
    (car,) = Scene(min_score={"car": 0.25}).show(*faint, times=10)
    assert car.label == "car" and car.id


@given(
    st.lists(st.tuples(st.sampled_from(["car", "truck", "boat"]), st.floats(0.2, 1)), min_size=1, max_size=12)
)
def test_no_object_is_reported_below_its_min_score(sightings):
    limits = {"car": 0.7004, "truck": 0.3}
    scene = Scene(classes=("car", "truck"), min_score=limits)
    assert scene.show(("car", 0.9, LARGE), times=5)
    for label, score in sightings:
        assert all(each.score >= limits[each.label] for each in scene.show((label, score, LARGE)))


def test_a_box_that_the_edge_cuts_short_continues_a_track_but_starts_none():
    def car(top):
        return "car", 0.9, [0.1, top, 0.3, min(top + 0.3, 1)]

    assert Scene(min_size=0.2).show(car(0.85), times=5) == []
    scene = Scene(min_size=0.2)
    seen = [scene.show(car(top)) for top in np.arange(0.6, 0.88, 0.02)]
    assert len({each.id for objects in seen[3:] for each in objects}) == 1 and all(seen[3:])


def test_a_mask_rejects_what_stands_in_it_or_is_nearly_covered():
    poster = "person", 0.9, [0.4, 0.2, 0.5, 0.6]
    assert reasons(poster, masks=[rectangle(0.39, 0.19, 0.51, 0.56)]) == [Reason.MASK]
    halves = rectangle(0.39, 0.19, 0.51, 0.41), rectangle(0.39, 0.35, 0.51, 0.56)
    assert reasons(poster, masks=halves) == [Reason.MASK]
    assert reasons(poster, masks=[halves[0], halves[0]]) == [Reason.NONE]
    floor = rectangle(0, 0.55, 1, 1)
    assert reasons(poster, masks=[floor]) == [Reason.MASK]
    assert reasons(poster, masks=[floor], anchor="centre") == [Reason.NONE]


@given(st.lists(st.floats(0.05, 0.45), min_size=8, max_size=8))
def test_coverage_agrees_with_the_exact_area(numbers):
    box, mask = np.array(numbers).reshape(2, 4) + np.array([0, 0, 0.5, 0.5])
    mask[3] = min(mask[3], box[3] - 0.001)  # The box does not stand in it.
    share = shared_area(box, mask) / area(box)
    detection_filter = DetectionFilter(CameraOptions(), {"mask": rectangle(*mask.tolist())})
    if not 0.62 < share < 0.92:
        assert detection_filter.is_masked(to_centred(box[None])) == [share > 0.8]


@pytest.mark.parametrize(
    "mask",
    [
        rectangle(0.44, 0.28, 0.56, 0.67),
        rectangle(0, 0.1, 1, 0.55),
        rectangle(0.47, 0.65, 0.53, 0.75),
        rectangle(0.43, 0.2, 0.57, 0.8),
    ],
    ids=["a poster of their size", "a wall behind them", "a patch of floor", "a sign that hides them"],
)
def test_someone_who_walks_past_a_mask_keeps_their_track(mask):
    scene = Scene([mask])
    for x in np.arange(0.2, 0.8, 0.02):
        scene.show(walker(x))
    assert sorted(scene.events) == ["camera_online", "line_crossed", "track_started", "zone_entered"]


def test_someone_who_steps_over_a_thin_mask_keeps_their_track():
    scene = Scene([rectangle(0, 0.6, 1, 0.68)])
    for top in np.arange(0.1, 0.4, 0.015):
        objects = scene.show(("person", 0.9, [0.1, top, 0.2, top + 0.4]))
    assert objects and scene.events.count("track_started") == 1


@pytest.mark.parametrize(("bottom", "ends_by"), [(1, 0.63), (0.67, 0.67)])
def test_a_track_ends_as_it_goes_into_a_large_mask(bottom, ends_by):
    scene = Scene([rectangle(0.6, 0, 1, bottom)])
    for x in np.arange(0.2, 0.59, 0.02):
        assert scene.show(walker(x))
    assert "track_ended" not in scene.events
    for x in np.arange(0.6, ends_by, 0.02):
        scene.show(walker(x))
    assert scene.events[-2:] == ["zone_left", "track_ended"]


@pytest.mark.parametrize(
    "settings", [{"masks": [rectangle(0.05, 0.39, 0.25, 0.445)]}, {"min_size": 0.1}, {"min_score": 0.88}]
)
def test_a_new_setting_ends_the_track_that_it_rejects_in_the_next_frame(settings):
    scene, rows = Scene(), (("person", 0.85, SMALL), walker(0.8))
    poster, other = sorted(scene.show(*rows, times=5 * RATE), key=lambda each: each.box)
    scene.change(**settings)
    assert [each.id for each in scene.show(*rows)] == [other.id] != [poster.id]
    assert scene.events[-2:] == ["zone_left", "track_ended"] and scene.events.count("track_ended") == 1


def test_a_restart_spares_someone_who_is_passing_an_old_mask():
    masks = [rectangle(0.44, 0.28, 0.56, 0.67)]
    scene = Scene(masks)
    for x in np.arange(0.2, 0.8, 0.02):
        scene.show(walker(x))
        scene.change(masks)
    assert "track_ended" not in scene.events
