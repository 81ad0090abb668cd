"""Counts one camera's tracks across its lines and in its zones. Free of I/O."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tracklane.engines.boxes import Floats, to_centred
from tracklane.engines.detections import Detections
from tracklane.pipeline.analytics import geometry
from tracklane.pipeline.analytics.geometry import NET, SINCE, UNTIL, VISIT, Integers, Outlines
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.status import LineTotals, Status, ZoneTotals


class CountEvent(NamedTuple):
    """In the words of the event."""

    type: str
    id: int
    label: str
    name: str
    direction: str | None = None
    seconds: float | None = None


class CounterState(Struct):
    lines: list[str] = []
    zones: list[str] = []
    ids: list[int] = []
    places: bytes = b""
    """Like the next two, a little-endian array."""
    remembered: bytes = b""
    """Which pairs of a track and a shape have anything in `memory`."""
    memory: bytes = b""


class Counter:
    """Keeps the totals in `status`. A line or zone that keeps its name keeps them, wherever it is moved."""

    def __init__(
        self, shapes: Shapes, status: Status, tracks: Mapping[int, str], saved: CounterState
    ) -> None:
        """`tracks` are the labels of those under way, by ID."""
        self._status, self._labels = status, dict(sorted(tracks.items()))
        self._lines, self._zones = list(shapes.lines), list(shapes.zones)
        outlines = [*map(list, shapes.lines.values()), *(zone.points for zone in shapes.zones.values())]
        self._outlines, self._ignored = Outlines.of(outlines), Outlines.of(list(shapes.ignore.values()))
        dwells = [zone.dwell_seconds or math.inf for zone in shapes.zones.values()]
        self._dwell_seconds = np.array([math.inf] * len(self._lines) + dwells, np.float64)
        self._ids = np.array(list(self._labels), np.int64)
        self._places = np.full((len(tracks), 2), np.nan)
        self._memory = np.zeros((len(tracks), len(outlines), 3))
        self.left_behind = list(self._restore(saved))
        """Those that were in a zone that is no more."""
        status.lines = {name: status.lines.get(name, {}) for name in self._lines}
        status.zones = {name: status.zones.get(name, {}) for name in self._zones}

    def __bool__(self) -> bool:
        """It has something to count."""
        return bool(self._lines or self._zones)

    def save(self) -> CounterState:
        if not self:
            return CounterState()
        pairs = self._memory.reshape(-1, 3)
        remembered = np.flatnonzero(pairs[:, VISIT]).astype("<i4")  # For a line, that column is NET.
        arrays = self._places, remembered, pairs[remembered]
        return CounterState(
            self._lines, self._zones, list(self._labels), *(each.tobytes() for each in arrays)
        )

    def filtered(self, found: Detections) -> Detections:
        """Without those in ignored regions."""
        if not len(self._ignored.points):
            return found
        return found[geometry.outside_all(*self._ignored, to_centred(found.boxes))]

    def begin(self, identity: int, label: str, first_box: Sequence[float] = ()) -> None:
        """Its ID is higher than all before. One who steps out of a door may cross before getting it."""
        self._labels[identity] = label
        self._ids = np.append(self._ids, identity)
        place = geometry.place_of(np.array(first_box)) if any(first_box) else (np.nan, np.nan)
        self._places = np.vstack([self._places, place])
        self._memory = np.concatenate([self._memory, np.zeros((1, *self._memory.shape[1:]))])

    def observe(self, ids: Integers, boxes: Floats, aspect: float, pts: float) -> list[CountEvent]:
        """Takes every frame's objects, with centred boxes."""
        happened = geometry.observe(
            *self._outlines,
            self._dwell_seconds,
            self._ids,
            self._places,
            self._memory,
            ids,
            boxes,
            aspect,
            pts,
        )
        return [self._count(*each) for each in happened]

    def end(self, identity: int) -> list[CountEvent]:
        """A track leaves its zones, and a crossing that it had not yet got clear of counts."""
        row, happened = int(np.searchsorted(self._ids, identity)), []
        for shape, memory in enumerate(self._memory[row]):
            if shape >= len(self._lines):
                happened += [self._count(row, shape, geometry.LEFT)] if memory[VISIT] else []
            elif memory[NET]:
                happened.append(
                    self._count(row, shape, geometry.INWARD if memory[NET] > 0 else geometry.OUTWARD)
                )
        del self._labels[identity]
        self._ids, self._places, self._memory = (
            np.delete(each, row, axis=0) for each in (self._ids, self._places, self._memory)
        )
        return happened

    def _count(self, row: int, shape: int, kind: int) -> CountEvent:
        identity = int(self._ids[row])
        label = self._labels[identity]
        if shape < len(self._lines):
            name = self._lines[shape]
            line = self._status.lines[name].setdefault(label, LineTotals())
            line.inward += kind == geometry.INWARD
            line.outward += kind == geometry.OUTWARD
            return CountEvent(
                "line_crossed", identity, label, name, "in" if kind == geometry.INWARD else "out"
            )
        name = self._zones[shape - len(self._lines)]
        zone = self._status.zones[name].setdefault(label, ZoneTotals())
        if kind == geometry.ENTERED:
            zone.entered, zone.inside = zone.entered + 1, zone.inside + 1
            return CountEvent("zone_entered", identity, label, name)
        zone.inside -= kind == geometry.LEFT
        zone.dwell_exceeded += kind == geometry.DWELT
        stay = _stay(self._memory[row, shape])
        return CountEvent(
            "zone_left" if kind == geometry.LEFT else "dwell_exceeded", identity, label, name, None, stay
        )

    def _restore(self, saved: CounterState) -> Iterator[CountEvent]:
        rows = {identity: row for row, identity in enumerate(self._labels)}
        for identity, place in zip(saved.ids, np.frombuffer(saved.places, "<f8").reshape(-1, 2), strict=True):
            self._places[rows[identity]] = place
        then, now = (
            [*(("line", name) for name in lines), *(("zone", name) for name in zones)]
            for lines, zones in ((saved.lines, saved.zones), (self._lines, self._zones))
        )
        memories = np.frombuffer(saved.memory, "<f8").reshape(-1, 3)
        for pair, memory in zip(np.frombuffer(saved.remembered, "<i4").tolist(), memories, strict=True):
            identity, shape = saved.ids[pair // len(then)], then[pair % len(then)]
            if shape in now:
                self._memory[rows[identity], now.index(shape)] = memory
            elif shape[0] == "zone":
                yield CountEvent("zone_left", identity, self._labels[identity], shape[1], None, _stay(memory))


def _stay(memory: Floats) -> float:
    return round(float(memory[UNTIL] - memory[SINCE]), 3)
