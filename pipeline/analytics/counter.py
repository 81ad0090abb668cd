"""Counts one camera's tracks across its lines and in its zones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from tracklane.engines.boxes import Floats
from tracklane.engines.manifest import plain_label
from tracklane.pipeline.analytics import rules
from tracklane.pipeline.analytics.geometry import Integers
from tracklane.pipeline.analytics.rules import ENTERED_AT, LAST_INSIDE_AT, NET_CROSSINGS, VISIT, PackedShapes
from tracklane.pipeline.domain.shapes import Line, Shapes, Zone
from tracklane.pipeline.domain.status import Counts, LineTotals, ZoneTotals

_MIN_OUTAGE_SECONDS, _MIN_OUTAGE_INTERVALS = 3.0, 5
"""A gap between frames is an outage if it is longer than both so many seconds and so many usual intervals."""
_VISITING = rules.INSIDE, rules.OVERSTAYED


class CountEvent(NamedTuple):
    """One line crossing, zone entry, zone exit or overlong stay, with the fields of its public event."""

    type: str
    id: int
    label: str
    name: str
    direction: str | None = None
    seconds: float | None = None


class CounterState(Struct, omit_defaults=True):
    """What a `Counter` saves in a checkpoint. Arrays are little-endian bytes."""

    lines: list[str] = []
    zones: list[str] = []
    ids: list[int] = []
    boxes: bytes = b""
    """(tracks, 4) float64: the centred box in which each track was last seen, as fractions of the picture."""
    anchors: bytes = field(default=b"", name="places")
    """(tracks, 2) float64: what state formats before 5 hold in place of `boxes`."""
    pair_indices: bytes = field(default=b"", name="remembered")
    """(N,) int32: the (track, shape) pairs whose state is saved, each as `track * shapes + shape`."""
    pair_states: bytes = field(default=b"", name="memory")
    """(N, 3) float64: those pairs' states, in the columns that `rules` names."""
    visit_labels: list[tuple[int, str, str]] = []
    """A track's ID, a zone that it is in, and the label that it entered with. By default, that is its own."""
    pts: float | None = None
    """The time of the newest frame."""
    interval: float | None = None
    """The seconds between that frame and the one before."""
    directions: dict[str, tuple[float, float]] = {}
    """The step from each line's first point to its second."""


class Counter:
    """Turns the positions of tracks into line and zone events, and keeps their totals in `counts`.

    A line or zone that keeps its name keeps its totals, wherever it is moved, unless its `in` becomes its
    `out`. A visit to a zone keeps the label with which it began, so that each label's entries and exits
    match. Shapes are numbered with the lines first, and the arrays have a row for each track, in the order of
    their IDs.
    """

    def __init__(
        self,
        shapes: Shapes,
        counts: Counts,
        tracks: Mapping[int, str],
        saved: CounterState,
        centre: bool = False,
    ) -> None:
        """`tracks` gives the label of each track under way. `centre` anchors boxes by their centres."""
        self._counts, self._centre = counts, centre
        self._lines, self._zones = list(shapes.lines), list(shapes.zones)
        counting: list[Line | Zone] = [*shapes.full_lines.values(), *shapes.zones.values()]
        self.has_shapes = bool(counting)
        """Whether there is any line or zone to count at."""
        self._packed = PackedShapes.of(shapes)
        ends = {name: line.points for name, line in shapes.full_lines.items()}
        self._directions = {name: (x1 - x0, y1 - y0) for name, ((x0, y0), (x1, y1)) in ends.items()}
        self._classes = [frozenset(map(plain_label, shape.classes)) for shape in counting]

        self._labels = dict(tracks)
        self._ids = np.array(sorted(tracks), np.int64)
        self._last_boxes = np.full((len(tracks), 4), np.nan)
        wanted = [self._shapes_that_count(label) for _, label in sorted(tracks.items())]
        self._wanted = np.array(wanted, bool).reshape(len(tracks), len(counting))
        self._pair_states = np.zeros((len(tracks), len(counting), 3))
        self._visit_labels = {(track_id, zone): label for track_id, zone, label in saved.visit_labels}
        self._pts, self._interval = saved.pts, saved.interval
        self.exits_from_removed_zones = list(self._restore(saved))
        """The exit events of tracks that were, when the state was saved, in a zone that has since gone."""
        counts.lines = {name: counts.lines.get(name, {}) for name in self._lines}
        counts.zones = {name: counts.zones.get(name, {}) for name in self._zones}
        for number, (name, direction) in enumerate(self._directions.items()):
            if np.dot(direction, saved.directions.get(name, direction)) < 0:
                counts.lines[name] = {}
                self._pair_states[:, number, NET_CROSSINGS] *= -1

    def save(self) -> CounterState:
        if not self.has_shapes:
            return CounterState()
        worth_saving = self._pair_states[..., VISIT] != 0
        worth_saving[:, : len(self._lines)] = self._pair_states[:, : len(self._lines)].any(axis=2)
        return CounterState(
            lines=self._lines,
            zones=self._zones,
            ids=self._ids.tolist(),
            boxes=self._last_boxes.tobytes(),
            pair_indices=np.flatnonzero(worth_saving).astype("<i4").tobytes(),
            pair_states=self._pair_states[worth_saving].tobytes(),
            visit_labels=[(*visit, label) for visit, label in self._visit_labels.items()],
            pts=self._pts,
            interval=self._interval,
            directions=self._directions,
        )

    def begin(self, track_id: int, label: str, first_box: Sequence[float] = ()) -> None:
        """Starts following a track.

        `first_box` is the centred box where it was first seen: someone who steps out of a door may cross a
        line before they have earned an ID.
        """
        if not self.has_shapes:
            return
        row = self._row_of(track_id)
        self._labels[track_id] = label
        self._ids = np.insert(self._ids, row, track_id)
        self._last_boxes = np.insert(self._last_boxes, row, first_box if any(first_box) else np.nan, axis=0)
        self._wanted = np.insert(self._wanted, row, self._shapes_that_count(label), axis=0)
        self._pair_states = np.insert(self._pair_states, row, 0, axis=0)

    def relabel(self, track_id: int, label: str) -> None:
        """Gives a track another label, under which its further crossings and entries are counted."""
        if not self.has_shapes or label == self._labels[track_id]:
            return
        row = self._row_of(track_id)
        for zone, state in zip(self._zones, self._pair_states[row, len(self._lines) :], strict=True):
            if state[VISIT] in _VISITING:
                self._visit_labels.setdefault((track_id, zone), self._labels[track_id])
        self._labels[track_id] = label
        self._wanted[row] = self._shapes_that_count(label)

    def observe(
        self, ids: Integers, boxes: Floats, aspect: float, pts: float, was_offline: bool = False
    ) -> list[CountEvent]:
        """Returns the events of one frame. Call it for every frame, in order.

        `boxes` is (N, 4), centred, in fractions of a picture that is `aspect` times as wide as it is high.
        `was_offline` says that the camera has been offline since the frame before.
        """
        self._advance(pts, was_offline)
        events = rules.observe(
            *self._packed,
            self._ids,
            self._last_boxes,
            self._wanted,
            self._pair_states,
            ids,
            boxes,
            self._centre,
            aspect,
            pts,
        )
        return self._count_in_order(events) if events else []

    def next_dwell_due(self, after: float) -> float:
        """Returns the first time from `after` on at which a present visit reaches its `dwell_seconds`."""
        if not (self._zones and len(self._ids)):
            return math.inf
        visits = self._pair_states[:, len(self._lines) :]
        due = visits[..., ENTERED_AT] + self._packed.shapes["dwell_seconds"][len(self._lines) :]
        return float(due.min(initial=math.inf, where=(visits[..., VISIT] == rules.INSIDE) & (due >= after)))

    def end(self, track_id: int) -> list[CountEvent]:
        """Forgets a track that has ended, and returns its last events.

        Those are an exit from each zone that it was in, and any line crossing that was still pending because
        the track had not yet moved `rules.MARGIN` beyond the line.
        """
        if not self.has_shapes:
            return []
        row = self._row_of(track_id)
        pending = []
        for shape, state in enumerate(self._pair_states[row].tolist()):
            is_line = shape < len(self._lines)
            if is_line and state[NET_CROSSINGS] and self._wanted[row, shape]:
                pending.append((row, shape, rules.INWARD if state[NET_CROSSINGS] > 0 else rules.OUTWARD))
            elif not is_line and state[VISIT] in _VISITING:
                pending.append((row, shape, rules.EXITED))
        events = self._count_in_order(pending)
        del self._labels[track_id]
        self._ids = np.delete(self._ids, row)
        self._last_boxes = np.delete(self._last_boxes, row, axis=0)
        self._wanted = np.delete(self._wanted, row, axis=0)
        self._pair_states = np.delete(self._pair_states, row, axis=0)
        return events

    def _row_of(self, track_id: int) -> int:
        """Returns a track's row in the arrays, or the row where it belongs."""
        return int(np.searchsorted(self._ids, track_id))

    def _shapes_that_count(self, label: str) -> list[bool]:
        plain = plain_label(label)
        return [not classes or plain in classes for classes in self._classes]

    def _advance(self, pts: float, was_offline: bool) -> None:
        """Moves on to a frame. The times of visits move on by any outage, which is not dwell time."""
        if self._pts is not None:
            gap = pts - self._pts
            usual = gap if self._interval is None else self._interval
            if was_offline or gap > max(_MIN_OUTAGE_SECONDS, _MIN_OUTAGE_INTERVALS * usual):
                self._pair_states[:, len(self._lines) :, [ENTERED_AT, LAST_INSIDE_AT]] += gap
            self._interval = gap
        self._pts = pts

    def _count_in_order(self, events: list[tuple[int, int, int]]) -> list[CountEvent]:
        """Counts (row, shape, kind) triples, with each track's crossings in the order that it made them."""

        def order(event: tuple[int, int, int]) -> tuple[int, float]:
            row, shape, _ = event
            if shape >= len(self._lines):
                return row, shape
            return row, -rules.distance_past(*self._packed, shape, self._last_boxes[row], self._centre)

        return [self._count(*event) for event in sorted(events, key=order)]

    def _count(self, row: int, shape: int, kind: int) -> CountEvent:
        """Adds one event to the totals, and returns it. `kind` is one of the event codes of `rules`."""
        track_id = int(self._ids[row])
        label = self._labels[track_id]
        if shape < len(self._lines):
            name = self._lines[shape]
            line = self._counts.lines[name].setdefault(label, LineTotals())
            if kind == rules.INWARD:
                line.inward += 1
                return CountEvent("line_crossed", track_id, label, name, direction="in")
            line.outward += 1
            return CountEvent("line_crossed", track_id, label, name, direction="out")

        name = self._zones[shape - len(self._lines)]
        label = self._visit_labels.get((track_id, name), label)
        zone = self._counts.zones[name].setdefault(label, ZoneTotals())
        if kind == rules.ENTERED:
            zone.entered += 1
            zone.inside += 1
            return CountEvent("zone_entered", track_id, label, name)
        if kind == rules.EXITED:
            zone.inside -= 1
            return self._end_visit(track_id, name, self._pair_states[row, shape])
        zone.dwell_exceeded += 1
        seconds = _seconds_inside(self._pair_states[row, shape])
        return CountEvent("dwell_exceeded", track_id, label, name, seconds=seconds)

    def _end_visit(self, track_id: int, zone: str, state: Floats) -> CountEvent:
        label = self._visit_labels.pop((track_id, zone), self._labels[track_id])
        return CountEvent("zone_left", track_id, label, zone, seconds=_seconds_inside(state))

    def _restore(self, saved: CounterState) -> Iterator[CountEvent]:
        """Restores the saved state of the shapes that still exist.

        Yields an exit event for each track that was in a zone that has since been removed.
        """
        boxes = np.frombuffer(saved.boxes, "<f8").reshape(-1, 4)
        if saved.anchors:  # A box of no size has its one point as its anchor.
            boxes = np.pad(np.frombuffer(saved.anchors, "<f8").reshape(-1, 2), ((0, 0), (0, 2)))
        self._last_boxes[np.searchsorted(self._ids, saved.ids)] = boxes

        saved_shapes, shapes = _numbered(saved.lines, saved.zones), _numbered(self._lines, self._zones)
        indices = np.frombuffer(saved.pair_indices, "<i4").tolist()
        states = np.frombuffer(saved.pair_states, "<f8").reshape(-1, 3)
        for index, state in zip(indices, states, strict=True):
            saved_row, saved_shape = divmod(index, len(saved_shapes))
            track_id = saved.ids[saved_row]
            kind, name = saved_shapes[saved_shape]
            if (kind, name) in shapes:
                self._pair_states[self._row_of(track_id), shapes.index((kind, name))] = state
            elif kind == "zone" and state[VISIT] in _VISITING:
                yield self._end_visit(track_id, name, state)


def _numbered(lines: list[str], zones: list[str]) -> list[tuple[str, str]]:
    """Returns the kind and name of each shape, in the order in which the arrays number them."""
    return [("line", name) for name in lines] + [("zone", name) for name in zones]


def _seconds_inside(zone_state: Floats) -> float:
    return round(float(zone_state[LAST_INSIDE_AT] - zone_state[ENTERED_AT]), 3)
