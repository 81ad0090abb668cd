"""Line crossings and zone visits of tracks whose paths are known."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.counting import VIDEOS, crossings_of, plain_crossings, read_labels
from tracklane.pipeline.analytics.counter import Counter, CounterState
from tracklane.pipeline.analytics.rules import MARGIN
from tracklane.pipeline.domain.shapes import Line, Shapes, Zone
from tracklane.pipeline.domain.status import Counts, LineTotals, ZoneTotals

GATE = Shapes({"gate": ((0.5, 0.2), (0.5, 0.8))})
SQUARE = [(0.3, 0.3), (0.7, 0.3), (0.7, 0.7), (0.3, 0.7)]
YARD = Shapes(zones={"yard": Zone(SQUARE, dwell_seconds=3)})
fractions = st.floats(0.1, 0.9)


class Walk:
    """One person, seen once a second, whose feet are at the given places."""

    def __init__(self, shapes, centre=False):
        self.counts, self.seconds, self.events, self.label = Counts(), 0.0, [], "person"
        self.counter = Counter(shapes, self.counts, {}, CounterState(), centre)
        self.counter.begin(7, "person")

    def to(self, *places, after=1, was_offline=False):
        for place in places:
            x, y = place if isinstance(place, tuple) else (place, 0.5)
            self.seconds += after
            box = np.array([[x, y - 0.08, 0.04, 0.16]])
            self.events += self.counter.observe(np.array([7]), box, 1.0, self.seconds, was_offline)
        return self

    def relabel(self, label):
        self.label = label
        self.counter.relabel(7, label)
        return self

    def restart(self, shapes):
        stored = msgspec.json.encode((self.counts, self.counter.save()))
        self.counts, saved = msgspec.json.decode(stored, type=tuple[Counts, CounterState])
        self.counter = Counter(shapes, self.counts, {7: self.label}, saved)
        self.events += self.counter.exits_from_removed_zones
        return self

    def end(self):
        self.events += self.counter.end(7)
        return [each.direction or (each.type, each.seconds) for each in self.events]


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ((0.7, 0.3), ["in"]),
        ((0.3, 0.5, 0.5, 0.7, 0.3), ["out", "in"]),
        ((0.3, *(0.49, 0.51) * 9, 0.7), ["out"]),
        ((0.3, *(0.49, 0.51) * 9, 0.3), []),
        ((0.3, *(0.49, 0.51) * 9), ["out"]),
        (((0.3, 0.9), (0.7, 0.9)), []),
        (((0.3, 0.9), (0.7, 0.9), 0.7, 0.3), ["in"]),
        (((0.4, 0.95), (0.9, 0.5)), []),
    ],
    ids=["across", "and back", "hovers on", "hovers back", "hovers", "past its end", "round it", "unseen"],
)
def test_a_line(places, expected):
    walk = Walk(GATE).to(*places)
    assert walk.end() == expected
    assert walk.counts.lines["gate"].get("person", LineTotals()) == LineTotals(
        *map(expected.count, ("in", "out"))
    )


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ((0.1, 0.4, 0.6, 0.9), [("zone_entered", None), ("zone_left", 1)]),
        ((0.1, *(0.31, 0.29) * 2, 0.1), [("zone_entered", None), ("zone_left", 2)]),
        ((0.5,) * 6, [("zone_entered", None), ("dwell_exceeded", 3), ("zone_left", 5)]),
        ((0.31, *(0.29,) * 4, 0.35), [("zone_entered", None), ("zone_left", 0)] * 2),
        ((0.31, *(0.29,) * 4) * 5, [("zone_entered", None), ("zone_left", 0)]),
        ((0.31, *(0.29,) * 4, 0.2, 0.31), [("zone_entered", None), ("zone_left", 0)] * 2),
        ((0.1, 0.9, 0.9), [("zone_entered", None), ("zone_left", 0)]),
    ],
    ids=["through", "hovers", "ends inside", "waits outside", "drifts", "comes back", "between frames"],
)
def test_a_zone(places, expected):
    assert Walk(YARD).to(*places).end() == expected


def test_a_crossing_before_the_track_had_its_id():
    walk = Walk(GATE)
    walk.counter.end(7)
    walk.counter.begin(7, "person", first_box=np.array([0.52, 0.42, 0.04, 0.16]))
    assert walk.to(0.45).end() == ["in"]


def test_feet_below_the_picture_are_on_its_edge():
    bottom = Shapes({"gate": ((0.5, 0), (0.5, 1))}, {"all": Zone([(0, 0), (1, 0), (1, 1), (0, 1)])})
    assert Walk(bottom).to((0.7, 1.05), (0.3, 1.05)).end() == [("zone_entered", None), "in", ("zone_left", 1)]


@given(st.lists(st.tuples(fractions, fractions), min_size=1, max_size=25), st.sets(st.integers(0, 25)))
def test_totals_add_up_whatever_the_path_and_the_restarts(places, restarts):
    shapes = Shapes({"gate": ((0.5, 0), (0.5, 1)), "back": ((0.5, 1), (0.5, 0))}, YARD.zones)
    walk = Walk(shapes)
    for number, place in enumerate(places):
        (walk.restart(shapes) if number in restarts else walk).to(place)
        kinds = [each.type for each in walk.events]
        inside = sum(each.inside for each in walk.counts.zones["yard"].values())
        assert inside == kinds.count("zone_entered") - kinds.count("zone_left") in (0, 1)
    assert walk.end() == Walk(shapes).to(*places).end()

    gate = walk.counts.lines["gate"].get("person", LineTotals())
    first, last = (x for x, _ in (places[0], places[-1]))
    if min(abs(first - 0.5), abs(last - 0.5)) > 1e-9:
        assert gate.inward - gate.outward == (last < 0.5) - (first < 0.5)


def test_shapes_change_under_a_track():
    walk = Walk(GATE.over(YARD)).to(0.9, 0.4)
    moved = Shapes({"new": ((0.1, 0), (0.1, 1)), "gate": ((0.2, 0), (0.2, 1))})
    assert walk.restart(moved).to(0.05).end() == ["in", ("zone_entered", None), ("zone_left", 0), "in", "in"]
    assert walk.counts.lines == {"new": {"person": LineTotals(1)}, "gate": {"person": LineTotals(2)}}
    assert walk.counts.zones == {}


def test_a_flipped_line_starts_its_totals_afresh_and_a_moved_one_keeps_them():
    walk = Walk(GATE).to(0.7, 0.3).restart(Shapes({"gate": ((0.45, 0.1), (0.55, 0.9))}))
    assert walk.counts.lines == {"gate": {"person": LineTotals(1, 0)}}
    walk.restart(Shapes({"gate": ((0.5, 0.8), (0.5, 0.2))})).to(0.3, 0.7, 0.3, 0.7)
    assert walk.counts.lines == {"gate": {"person": LineTotals(2, 1)}}


def test_an_overhead_camera_counts_by_the_centre():
    across = Shapes({"gate": ((0, 0.5), (1, 0.5))})
    assert Walk(across).to((0.5, 0.3), (0.5, 0.55)).end() == ["in"]
    assert Walk(across, centre=True).to((0.5, 0.3), (0.5, 0.55)).end() == []
    assert Walk(across, centre=True).to((0.5, 0.55), (0.5, 0.7)).end() == ["in"]


def test_a_line_counts_its_classes_by_the_label_at_the_time():
    shapes = Shapes({"gate": Line(GATE.lines["gate"], ("Fire_Engine", "bus"))})
    walk = Walk(shapes).to(0.3, 0.7, 0.495).relabel("fire engine").to(0.3).restart(shapes).to(0.7, 0.495)
    assert walk.relabel("car").end() == ["in", "out"]
    assert walk.counts.lines == {"gate": {"fire engine": LineTotals(1, 1)}}


def test_a_zone_takes_a_track_from_when_it_is_of_its_classes():
    shapes = Shapes(zones={"yard": Zone(SQUARE, classes=("bus",))})
    walk = Walk(shapes).to(0.5, 0.5).relabel("bus").to(0.5).relabel("car").to(0.5).relabel("bus").to(0.5)
    assert walk.end() == [("zone_entered", None), ("zone_left", 2)]
    assert walk.counts.zones == {"yard": {"bus": ZoneTotals(entered=1)}}


@given(
    st.lists(st.sampled_from([0.1, 0.295, 0.305, 0.5, "car", "bus", "restart", "only buses"]), max_size=30)
)
def test_each_label_s_occupancy_is_its_entries_less_its_exits(actions):
    walk = Walk(YARD)
    for action in [*actions, "end"]:
        if isinstance(action, float):
            walk.to(action)
        elif action in ("car", "bus"):
            walk.relabel(action)
        elif action == "end":
            walk.end()
        else:
            walk.restart(YARD if action == "restart" else Shapes(zones={"yard": Zone(SQUARE, 3, ("bus",))}))
        for label, totals in walk.counts.zones["yard"].items():
            kinds = [each.type for each in walk.events if each.label == label]
            assert totals.entered == kinds.count("zone_entered")
            assert totals.inside == totals.entered - kinds.count("zone_left") in (0, 1)
    assert not any(totals.inside for totals in walk.counts.zones["yard"].values())


@pytest.mark.parametrize(("gap", "was_offline"), [(2, True), (60, False)])
def test_an_outage_is_not_dwell_time(gap, was_offline):
    walk = Walk(YARD).to(0.5, 0.5).restart(YARD).to(0.5, after=gap, was_offline=was_offline).to(0.5)
    assert walk.end() == [("zone_entered", None), ("zone_left", 2)]


def test_rare_frames_are_no_outage():
    assert Walk(YARD).to(0.5, 0.5, 0.5, after=10).end()[-1] == ("zone_left", 20)


@pytest.mark.parametrize("places", [(0.3, 0.7), (0.7, 0.3), (0.495, 0.507), (0.507, 0.495)])
def test_lines_that_are_crossed_in_one_step_are_counted_in_order(places):
    walk = Walk(Shapes({"west": ((0.5, 0), (0.5, 1)), "east": ((0.505, 0), (0.505, 1))})).to(*places)
    walk.end()
    assert [each.name for each in walk.events] == ["west", "east"][:: 1 if places[0] < 0.5 else -1]


def test_a_new_track_may_have_a_lower_id():
    walk = Walk(GATE).to(0.3)
    walk.counter.begin(3, "car", first_box=[0.7, 0.42, 0.04, 0.16])
    walk.to(0.7)
    (event,) = walk.counter.observe(np.array([3]), np.array([[0.3, 0.42, 0.04, 0.16]]), 1.0, 3.0)
    assert (event.id, event.label, event.direction) == (3, "car", "in")
    assert walk.counter.end(3) == [] and walk.end() == ["out"]


@pytest.mark.parametrize("video", VIDEOS)
def test_labelled_tracks_are_counted_exactly(shared_data, video):
    """Against plain geometry, in which a crossing that turns back within the margin is struck out."""
    labels = read_labels(shared_data / f"video/{video}.mp4")
    expected = {}
    for key, crossings in plain_crossings(labels).items():
        kept = []
        for direction, distance in crossings:
            if kept and kept[-1][1] <= MARGIN and kept[-1][0] != direction:
                kept.pop()
                if kept:
                    kept[-1] = kept[-1][0], max(kept[-1][1], distance)
            else:
                kept.append((direction, distance))
        if kept:
            expected[key] = [direction for direction, _ in kept]
    assert crossings_of(labels) == expected != {}
