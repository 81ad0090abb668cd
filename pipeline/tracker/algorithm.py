"""The tracking algorithm, free of I/O. Boxes are fractions of the picture and time is seconds.

Call `advance` for every frame, then `update` if there are detections for it, even none at all.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import lap
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from engines.boxes import Floats, area, iou, to_centred, to_corners
from engines.detections import Detections
from engines.manifest import Thresholds
from pipeline.motion import MotionField
from pipeline.tracker import kalman

_CANDIDATE = 0
"""The ID of a confident detection that is not yet a track."""
_TRACK = np.dtype(
    [
        ("id", "i8"),
        ("label", "O"),
        ("score", "f8"),
        ("unseen", "f8"),  # seconds since a detection matched
        ("lost", "?"),  # the last detections did not include it
        *kalman.FIELDS,
    ]
)

_CONFIDENT_IOU = 0.2
_WEAK_IOU = 0.4
_CANDIDATE_IOU = 0.3
_WEAK_DOUBT = 4.0
_LOST_SECONDS = 2.0
"""How long a hidden object may take to come back under its ID."""
_BLIND_SECONDS = 30.0
"""How long objects are followed by motion alone, should the detector stop."""
_GRACE = 0.0
_LOSTPEN = 0.0
_STILL = np.zeros(2)

Indices = NDArray[np.intp]


class Change(NamedTuple):
    started: bool
    """Else the track ended."""
    id: int
    label: str


class Reported(NamedTuple):
    id: int | None
    label: str
    score: float
    box: list[float]


class TrackerState(Struct):
    next_id: int
    tracks: dict[str, list[Any]]
    """A column for each field of a track."""


class Tracker:
    def __init__(self, first_id: int = 1) -> None:
        self._next_id = first_id
        self._tracks = np.zeros(0, _TRACK)
        self._changes: list[Change] = []

    def save(self) -> TrackerState:
        return TrackerState(self._next_id, {name: self._tracks[name].tolist() for name in _TRACK.names or ()})

    @classmethod
    def restore(cls, state: TrackerState, least_id: int = 1) -> "Tracker":
        tracker = cls(max(state.next_id, least_id))
        if count := len(state.tracks["id"]):
            tracker._tracks = np.zeros(count, _TRACK)
            for name, column in state.tracks.items():
                tracker._tracks[name] = column
        return tracker

    def advance(self, seconds: float, motion: MotionField | None) -> None:
        """Moves the tracks on to a frame that is `seconds` later than the last."""
        tracks = self._tracks
        if not len(tracks):
            return
        tracks["unseen"] += seconds
        if motion is None:
            tracks["lost"] |= seconds > _LOST_SECONDS
            camera, shifts, followed = _STILL, _STILL, np.zeros(len(tracks), bool)
        else:
            shifts, followed = motion.under(tracks["box"])
            # The motion where a lost object was belongs to whatever hides it.
            camera, followed = motion.camera, followed & ~tracks["lost"]
        kalman.predict(tracks, max(seconds, 1e-3), camera, shifts, followed)
        if (blind := tracks["unseen"] > _BLIND_SECONDS).any() and seconds < _BLIND_SECONDS:
            self._retire(blind)

    def update(self, detections: Detections, thresholds: Thresholds) -> None:
        """Matches by overlap within a class: confident detections first, then weak ones to what is left."""
        tracks = self._tracks
        overlap = iou(to_corners(tracks["box"]), detections.boxes)
        overlap *= tracks["label"].astype(np.str_)[:, None] == detections.labels
        confident = detections.scores >= thresholds.confident
        candidate = tracks["id"] == _CANDIDATE
        unmatched, unclaimed = np.ones(len(tracks), bool), np.ones(len(detections), bool)
        overlap *= (1 - _LOSTPEN * tracks["lost"])[:, None]

        for eligible, offered, least_iou in (
            (~candidate, confident, _CONFIDENT_IOU),
            (~candidate & (tracks["unseen"] < _WEAKAGE), ~confident, _WEAK_IOU),
            (candidate, confident, _CANDIDATE_IOU),
        ):
            rows, columns = _assign(overlap, eligible & unmatched, offered & unclaimed, least_iou)
            unmatched[rows] = unclaimed[columns] = False
            self._correct(rows, detections[columns], thresholds)

        self._name(np.flatnonzero(candidate & ~unmatched))
        overdue = tracks["lost"] & (tracks["unseen"] > _LOST_SECONDS)
        tracks["lost"] = unmatched
        self._retire(unmatched & (candidate | overdue))
        self._create(detections[confident & unclaimed], thresholds)

    def objects(self, width: float = 1, height: float = 1) -> list[Reported]:
        """What is in view, with corner boxes in a picture of this size."""
        tracks = self._tracks
        corners = np.minimum(np.maximum(to_corners(tracks["box"]), 0), 1)
        boxes = (corners * (width, height, width, height)).round(1 if width > 1 else 6)
        shown = (~tracks["lost"] | (tracks["unseen"] < _GRACE)) & (area(boxes) > 0)
        columns = (tracks["id"], tracks["label"], tracks["score"], boxes)
        return [
            Reported(identity or None, label, score, box)
            for identity, label, score, box in zip(
                *(column[shown].tolist() for column in columns), strict=True
            )
        ]

    def end_all(self) -> None:
        self._retire(np.ones(len(self._tracks), bool))

    def take_changes(self) -> list[Change]:
        """The tracks that started or ended since the last call."""
        changes, self._changes = self._changes, []
        return changes

    def _correct(self, rows: Indices, detections: Detections, thresholds: Thresholds) -> None:
        matched = self._tracks[rows]
        doubt = np.where(detections.scores >= thresholds.confident, 1.0, _WEAK_DOUBT)
        kalman.correct(matched, to_centred(detections.boxes), doubt)
        matched["score"], matched["unseen"] = detections.scores, 0
        self._tracks[rows] = matched

    def _create(self, detections: Detections, thresholds: Thresholds) -> None:
        born = np.zeros(len(detections), _TRACK)
        born["label"], born["score"] = detections.labels.tolist(), detections.scores
        kalman.start(born, to_centred(detections.boxes))
        first = len(self._tracks)
        self._tracks = np.concatenate([self._tracks, born])
        self._name(first + np.flatnonzero(detections.scores >= thresholds.certain))

    def _name(self, rows: Indices) -> None:
        for row in rows:
            self._tracks["id"][row] = self._next_id
            self._changes.append(Change(True, self._next_id, self._tracks["label"][row]))
            self._next_id += 1

    def _retire(self, which: NDArray[np.bool_]) -> None:
        ended = self._tracks[which & (self._tracks["id"] != _CANDIDATE)]
        self._changes += [Change(False, int(track["id"]), track["label"]) for track in ended]
        self._tracks = self._tracks[~which]


_WEAKAGE = 0.5


def carry_forward(detections: Detections, motions: Iterable[MotionField | None]) -> Detections:
    """Where the objects of an earlier frame are after the frames whose `motions` are given."""
    boxes = to_centred(detections.boxes)
    shifts = np.zeros((len(boxes), 2))
    for motion in motions:
        if motion is not None:
            measured, known = motion.under(boxes)
            shifts = np.where(known[:, None], measured, shifts)  # Without a measure it moves as it last did.
        boxes[:, :2] += shifts
    return Detections(to_corners(boxes), detections.scores, detections.labels)


def _assign(
    overlap: Floats, rows: NDArray[np.bool_], columns: NDArray[np.bool_], least: float
) -> tuple[Indices, Indices]:
    """The best pairs among the chosen rows and columns that overlap by more than `least`."""
    row_numbers, column_numbers = np.flatnonzero(rows), np.flatnonzero(columns)
    if not len(row_numbers) or not len(column_numbers):
        return row_numbers[:0], column_numbers[:0]
    cost = 1 - overlap[row_numbers[:, None], column_numbers]
    partners = lap.lapjv(cost, extend_cost=True, cost_limit=1 - least, return_cost=False)[0]
    return row_numbers[partners >= 0], column_numbers[partners[partners >= 0]]
