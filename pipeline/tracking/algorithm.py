"""The tracking algorithm, free of I/O. Time is seconds.

Call `advance` for every frame, then `update` if there are detections for it, even none at all. Boxes are
fractions of the picture.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracklane.engines.boxes import Floats, to_centred, to_corners
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import Thresholds
from tracklane.pipeline.domain.messages import TrackedObject
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.tracking import steps
from tracklane.pipeline.tracking.association import assign
from tracklane.pipeline.tracking.following import carry
from tracklane.pipeline.tracking.records import CAMERA, CANDIDATE, SIGHTING, TRACK
from tracklane.pipeline.tracking.state import TrackerState, from_columns, to_columns

_NO_MOTION = np.zeros((0, 0, 2), np.int16)


class Change(NamedTuple):
    started: bool
    """Else the track ended."""
    id: int
    label: str
    first_box: Sequence[float] = ()
    """Centred. Where a track that starts was first seen, before it had earned its ID."""


class Tracker:
    def __init__(self, first_id: int = 1, bounded: bool = True) -> None:
        """Unless `bounded`, the picture's edges are unknown, and boxes may have any unit."""
        self._bounded = bounded
        self._next_id = first_id
        self._tracks = np.zeros(0, TRACK)
        self._camera = np.zeros(1, CAMERA)
        self._aspect = 1.0
        self._labels: list[str] = []
        self._kinds: dict[str, int] = {}
        self._changes: list[Change] = []

    def __len__(self) -> int:
        """Its tracks, hidden ones included."""
        return len(self._tracks)

    def save(self) -> TrackerState:
        labels = self._labels_of(self._tracks["kind"])
        return TrackerState(self._next_id, labels, to_columns(self._tracks), self._camera.tobytes())

    @classmethod
    def restore(cls, state: TrackerState, least_id: int = 1) -> "Tracker":
        tracker = cls(max(state.next_id, least_id))
        tracker._tracks = from_columns(state.columns, len(state.labels))
        tracker._tracks["kind"] = tracker._kinds_of(state.labels)
        tracker._camera = np.frombuffer(state.camera, CAMERA).copy()
        return tracker

    def advance(self, seconds: float, motion: MotionField | None, aspect: float = 1.0) -> None:
        """Moves the tracks on to a frame that is `seconds` later, and `aspect` times as wide as high."""
        self._aspect = aspect
        cells = _NO_MOTION if motion is None else motion.cells
        if steps.predict(self._tracks, self._camera, seconds, cells, aspect):
            self._retire()

    def update(self, detections: Detections, thresholds: Thresholds) -> None:
        """Weighs every pair, matches for the highest total, corrects, starts tracks and ends them."""
        sightings = np.empty(len(detections), SIGHTING)
        found = to_centred(detections.boxes), detections.scores, self._kinds_of(detections.labels.tolist())
        steps.describe(sightings, *found, detections.colours, thresholds.weak, thresholds.confident)
        gains = steps.weigh(self._tracks, self._camera, sightings)

        most = len(self._tracks) + len(sightings)
        room, proven = np.zeros(most, TRACK), np.zeros(most, bool)
        settings = thresholds.certain, self._aspect, self._bounded
        count = steps.correct(self._tracks, sightings, gains, assign(gains), room, proven, *settings)
        self._tracks = room[:count]
        for row in proven.nonzero()[0].tolist():
            self._name(row)
        self._retire()

    def objects(self, width: int, height: int) -> list[TrackedObject]:
        """What is in view, with corner boxes in a picture of this size."""
        ids, kinds, scores, centred = self.in_view()
        corners = np.minimum(np.maximum(to_corners(centred), 0), 1) * (width, height, width, height)
        # Rounding outwards keeps the smallest box from losing its area.
        boxes = np.floor(corners * (10, 10, -10, -10) + 1e-6) / (10, 10, -10, -10)
        identities = ids.astype(object)
        identities[ids == CANDIDATE] = None
        columns = identities.tolist(), self._labels_of(kinds), scores.round(3).tolist(), boxes.tolist()
        return list(map(TrackedObject, *columns))

    def in_view(self) -> tuple[steps.Integers, steps.Integers, Floats, Floats]:
        """IDs, the numbers of their labels, scores and centred boxes."""
        return steps.shown(self._tracks, self._bounded)

    def named(self) -> dict[int, str]:
        """The labels of the tracks that have an ID, hidden ones included."""
        tracks = self._tracks[self._tracks["id"] != CANDIDATE]
        return dict(zip(tracks["id"].tolist(), self._labels_of(tracks["kind"]), strict=True))

    def end_all(self) -> None:
        self._retire(everything=True)

    def take_changes(self) -> list[Change]:
        """The tracks that started or ended since the last call."""
        changes, self._changes = self._changes, []
        return changes

    def _name(self, row: int) -> None:
        self._tracks["id"][row] = self._next_id
        label, first_box = (
            self._labels[self._tracks["kind"][row]],
            self._tracks["first_box"][row].tolist(),
        )
        self._changes.append(Change(True, self._next_id, label, first_box))
        self._next_id += 1

    def _retire(self, everything: bool = False) -> None:
        ended, kept = steps.retire(self._tracks, everything)
        self._changes += [Change(False, identity, self._labels[kind]) for identity, kind in ended.tolist()]
        self._tracks = self._tracks[:kept]

    def _kinds_of(self, labels: list[str]) -> steps.Integers:
        for label in set(labels).difference(self._kinds):
            self._kinds[label] = len(self._labels)
            self._labels.append(label)
        return np.fromiter(map(self._kinds.__getitem__, labels), np.int64, len(labels))

    def _labels_of(self, kinds: steps.Integers) -> list[str]:
        return list(map(self._labels.__getitem__, kinds.tolist()))


def carry_forward(detections: Detections, motions: Sequence[MotionField | None]) -> Detections:
    """Where the objects of an earlier frame are after the frames whose `motions` are given."""
    if not motions:
        return detections
    boxes = to_centred(detections.boxes)
    shifts = np.zeros((len(boxes), 2))
    for motion in motions:
        carry(boxes, shifts, _NO_MOTION if motion is None else motion.cells)
    return replace(detections, boxes=to_corners(boxes))
