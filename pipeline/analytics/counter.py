"""Counts one camera's tracks across its lines and in its zones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from tracklane.engines.boxes import Floats, to_centred
from tracklane.engines.detections import Detections
from tracklane.pipeline.analytics import geometry
from tracklane.pipeline.analytics.geometry import (
    ENTERED_AT,
    LAST_INSIDE_AT,
    NET_CROSSINGS,
    VISIT,
    Integers,
    Outlines,
)
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.status import Counts, LineTotals, ZoneTotals


class CountEvent(NamedTuple):
    """One line crossing, zone entry, zone exit or overlong stay, with the fields of its public event."""

    type: str
    id: int
    label: str
    name: str
    direction: str | None = None
    seconds: float | None = None


class CounterState(Struct):
    """What a `Counter` saves in a checkpoint. Arrays are little-endian bytes."""

    lines: list[str] = []
    zones: list[str] = []
    ids: list[int] = []
    anchors: bytes = field(default=b"", name="places")
    """(tracks, 2) float64: where each track was last seen, as fractions of the picture."""
    pair_indices: bytes = field(default=b"", name="remembered")
    """(N,) int32: the (track, shape) pairs whose state is saved, each as `track * shapes + shape`."""
    pair_states: bytes = field(default=b"", name="memory")
    """(N, 3) float64: those pairs' states, in the columns that `geometry` names."""


class Counter:
    """Turns the positions of tracks into line and zone events, and keeps their totals in `counts`.

    A line or zone that keeps its name keeps its totals, wherever it is moved. Shapes are numbered with the
    lines first, and the arrays have a row for each track, in the order of their IDs.
    """

    def __init__(
        self, shapes: Shapes, counts: Counts, tracks: Mapping[int, str], saved: CounterState
    ) -> None:
        """`tracks` gives the label of each track that is under way, by its ID."""
        self._counts = counts
        self._lines, self._zones = list(shapes.lines), list(shapes.zones)
        outlines = [list(line.points) for line in shapes.full_lines.values()]
        outlines += [zone.points for zone in shapes.zones.values()]
        self.has_shapes = bool(outlines)
        """Whether there is any line or zone to count at."""
        self._outlines = Outlines.of(outlines)
        self._ignored = Outlines.of(list(shapes.ignore.values()))
        dwell_limits = [zone.dwell_seconds or math.inf for zone in shapes.zones.values()]
        self._dwell_seconds = np.array([math.inf] * len(self._lines) + dwell_limits, np.float64)

        self._labels = dict(sorted(tracks.items()))
        self._ids = np.array(list(self._labels), np.int64)
        self._anchors = np.full((len(tracks), 2), np.nan)
        self._pair_states = np.zeros((len(tracks), len(outlines), 3))
        self.exits_from_removed_zones = list(self._restore(saved))
        """The exit events of tracks that were, when the state was saved, in a zone that has since gone."""
        counts.lines = {name: counts.lines.get(name, {}) for name in self._lines}
        counts.zones = {name: counts.zones.get(name, {}) for name in self._zones}

    def save(self) -> CounterState:
        if not self.has_shapes:
            return CounterState()
        states = self._pair_states.reshape(-1, 3)
        indices = np.flatnonzero(states[:, VISIT]).astype("<i4")  # For a line, that is NET_CROSSINGS.
        return CounterState(
            lines=self._lines,
            zones=self._zones,
            ids=list(self._labels),
            anchors=self._anchors.tobytes(),
            pair_indices=indices.tobytes(),
            pair_states=states[indices].tobytes(),
        )

    def outside_ignored_regions(self, detections: Detections) -> Detections:
        """Returns the detections that do not stand in one of the camera's ignored regions."""
        if not len(self._ignored.points):
            return detections
        return detections[geometry.outside_all(*self._ignored, to_centred(detections.boxes))]

    def begin(self, track_id: int, label: str, first_box: Sequence[float] = ()) -> None:
        """Starts following a track, whose ID must be higher than all before it.

        `first_box` is the centred box where it was first seen: someone who steps out of a door may cross a
        line before they have earned an ID.
        """
        if not self.has_shapes:
            return
        self._labels[track_id] = label
        self._ids = np.append(self._ids, track_id)
        anchor = geometry.anchor_of(np.array(first_box)) if any(first_box) else (np.nan, np.nan)
        self._anchors = np.vstack([self._anchors, anchor])
        self._pair_states = np.concatenate([self._pair_states, np.zeros((1, *self._pair_states.shape[1:]))])

    def observe(self, ids: Integers, boxes: Floats, aspect: float, pts: float) -> list[CountEvent]:
        """Returns the events of one frame. Call it for every frame, in order.

        `boxes` is (N, 4), centred, in fractions of a picture that is `aspect` times as wide as it is high.
        """
        events = geometry.observe(
            *self._outlines,
            self._dwell_seconds,
            self._ids,
            self._anchors,
            self._pair_states,
            ids,
            boxes,
            aspect,
            pts,
        )
        return [self._count(row, shape, kind) for row, shape, kind in events]

    def end(self, track_id: int) -> list[CountEvent]:
        """Forgets a track that has ended, and returns its last events.

        Those are an exit from each zone that it was in, and any line crossing that was still pending because
        the track had not yet moved `geometry.MARGIN` beyond the line.
        """
        if not self.has_shapes:
            return []
        row = int(np.searchsorted(self._ids, track_id))
        events = []
        for shape, state in enumerate(self._pair_states[row]):
            is_line = shape < len(self._lines)
            if is_line and state[NET_CROSSINGS]:
                events.append(
                    self._count(row, shape, geometry.INWARD if state[NET_CROSSINGS] > 0 else geometry.OUTWARD)
                )
            elif not is_line and state[VISIT]:
                events.append(self._count(row, shape, geometry.EXITED))
        del self._labels[track_id]
        self._ids = np.delete(self._ids, row)
        self._anchors = np.delete(self._anchors, row, axis=0)
        self._pair_states = np.delete(self._pair_states, row, axis=0)
        return events

    def _count(self, row: int, shape: int, kind: int) -> CountEvent:
        """Adds one event to the totals, and returns it. `kind` is one of `geometry`'s event codes."""
        track_id = int(self._ids[row])
        label = self._labels[track_id]
        if shape < len(self._lines):
            name = self._lines[shape]
            line = self._counts.lines[name].setdefault(label, LineTotals())
            if kind == geometry.INWARD:
                line.inward += 1
                return CountEvent("line_crossed", track_id, label, name, direction="in")
            line.outward += 1
            return CountEvent("line_crossed", track_id, label, name, direction="out")

        name = self._zones[shape - len(self._lines)]
        zone = self._counts.zones[name].setdefault(label, ZoneTotals())
        if kind == geometry.ENTERED:
            zone.entered += 1
            zone.inside += 1
            return CountEvent("zone_entered", track_id, label, name)
        seconds = _seconds_inside(self._pair_states[row, shape])
        if kind == geometry.EXITED:
            zone.inside -= 1
            return CountEvent("zone_left", track_id, label, name, seconds=seconds)
        zone.dwell_exceeded += 1
        return CountEvent("dwell_exceeded", track_id, label, name, seconds=seconds)

    def _restore(self, saved: CounterState) -> Iterator[CountEvent]:
        """Restores the saved state of the shapes that still exist.

        Yields an exit event for each track that was in a zone that has since been removed.
        """
        rows = {track_id: row for row, track_id in enumerate(self._labels)}
        anchors = np.frombuffer(saved.anchors, "<f8").reshape(-1, 2)
        for track_id, anchor in zip(saved.ids, anchors, strict=True):
            self._anchors[rows[track_id]] = anchor

        saved_shapes, shapes = _numbered(saved.lines, saved.zones), _numbered(self._lines, self._zones)
        indices = np.frombuffer(saved.pair_indices, "<i4").tolist()
        states = np.frombuffer(saved.pair_states, "<f8").reshape(-1, 3)
        for index, state in zip(indices, states, strict=True):
            saved_row, saved_shape = divmod(index, len(saved_shapes))
            track_id = saved.ids[saved_row]
            kind, name = saved_shapes[saved_shape]
            if (kind, name) in shapes:
                self._pair_states[rows[track_id], shapes.index((kind, name))] = state
            elif kind == "zone":
                label = self._labels[track_id]
                yield CountEvent("zone_left", track_id, label, name, seconds=_seconds_inside(state))


def _numbered(lines: list[str], zones: list[str]) -> list[tuple[str, str]]:
    """Returns the kind and name of each shape, in the order in which the arrays number them."""
    return [("line", name) for name in lines] + [("zone", name) for name in zones]


def _seconds_inside(zone_state: Floats) -> float:
    return round(float(zone_state[LAST_INSIDE_AT] - zone_state[ENTERED_AT]), 3)
