"""The tracking algorithm, free of I/O. Boxes are fractions of the picture and time is seconds.

Call `advance` for every frame, then `update` if there are detections for it, even none at all.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from engines.boxes import area, iou, to_centred, to_corners
from engines.colours import SIGNATURE_LENGTH
from engines.detections import Detections
from engines.manifest import Thresholds
from pipeline.motion import MotionField
from pipeline.tracker import kalman
from pipeline.tracker.association import Indices, Mask, affinity, assign

_CANDIDATE = 0
"""The ID of a confident detection that is not yet a track."""
_TRACK = np.dtype(
    [
        ("id", "<i8"),
        ("label", "O"),
        ("score", "<f8"),
        ("unseen", "<f8"),  # seconds since a detection matched
        ("lost", "?"),  # the last detections did not include it
        ("colours", "u1", SIGNATURE_LENGTH),
        *kalman.FIELDS,
    ]
)

# The least affinity of a match.
_CONFIDENT_MATCH = 0.03
_WEAK_MATCH = 0.1
_DUPLICATE_IOU = 0.35
"""A detection left over that overlaps a matched track this much is taken for a part of it."""
_WEAK_DOUBT = 6.0
_COLOUR_RATE = 0.15
_LOST_SECONDS = 3.0
"""How long a hidden object may take to come back under its ID."""
_BLIND_SECONDS = 30.0
"""How long objects are followed by motion alone, should the detector stop."""
_STILL = np.zeros(2)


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
    labels: list[str]
    columns: dict[str, bytes]
    """The other fields of the tracks, each as a little-endian array."""


class Tracker:
    def __init__(self, first_id: int = 1) -> None:
        self._next_id = first_id
        self._tracks = np.zeros(0, _TRACK)
        self._changes: list[Change] = []

    def save(self) -> TrackerState:
        columns = {name: self._tracks[name].tobytes() for name in _TRACK.names or () if name != "label"}
        return TrackerState(self._next_id, self._tracks["label"].tolist(), columns)

    @classmethod
    def restore(cls, state: TrackerState, least_id: int = 1) -> "Tracker":
        tracker = cls(max(state.next_id, least_id))
        tracker._tracks = np.zeros(len(state.labels), _TRACK)
        tracker._tracks["label"] = state.labels
        for name, column in state.columns.items():
            tracker._tracks[name] = np.frombuffer(column, _TRACK[name])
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
        """Matches confident detections first, then weak ones to the tracks that are left."""
        tracks = self._tracks
        affinities = affinity(tracks, detections) * detections.scores
        confident = detections.scores >= thresholds.confident
        candidate = tracks["id"] == _CANDIDATE
        partner, unclaimed = np.full(len(tracks), -1), np.ones(len(detections), bool)
        for eligible, offered, least in (
            (~candidate, confident, _CONFIDENT_MATCH),
            (~candidate, ~confident, _WEAK_MATCH),
            (candidate, confident, _CONFIDENT_MATCH),
        ):
            rows, columns = assign(affinities, eligible & (partner < 0), offered & unclaimed, least)
            partner[rows], unclaimed[columns] = columns, False

        matched = partner >= 0
        claimed, fresh = detections[partner[matched]], detections[confident & unclaimed]
        self._correct(matched, claimed, thresholds)
        self._name(np.flatnonzero(candidate & matched))
        overdue = tracks["lost"] & (tracks["unseen"] > _LOST_SECONDS)
        tracks["lost"] = ~matched
        self._retire(~matched & (candidate | overdue))
        overlap = iou(claimed.boxes, fresh.boxes) * (claimed.labels[:, None] == fresh.labels)
        self._create(fresh[overlap.max(axis=0, initial=0) < _DUPLICATE_IOU], thresholds)

    def objects(self, width: int, height: int) -> list[Reported]:
        """What is in view, with corner boxes in a picture of this size."""
        tracks = self._tracks
        corners = np.minimum(np.maximum(to_corners(tracks["box"]), 0), 1)
        boxes = (corners * (width, height, width, height)).round(1)
        shown = ~tracks["lost"] & (area(boxes) > 0)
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

    def _correct(self, rows: Mask, detections: Detections, thresholds: Thresholds) -> None:
        matched = self._tracks[rows]
        doubt = np.where(detections.scores >= thresholds.confident, 1.0, _WEAK_DOUBT)
        kalman.correct(matched, to_centred(detections.boxes), doubt)
        matched["score"], matched["unseen"] = detections.scores, 0
        change = detections.colours - matched["colours"].astype(float)
        matched["colours"] = np.rint(matched["colours"] + (_COLOUR_RATE / doubt)[:, None] * change)
        self._tracks[rows] = matched

    def _create(self, detections: Detections, thresholds: Thresholds) -> None:
        born = np.zeros(len(detections), _TRACK)
        born["label"], born["score"] = detections.labels.tolist(), detections.scores
        born["colours"] = detections.colours
        kalman.start(born, to_centred(detections.boxes))
        first = len(self._tracks)
        self._tracks = np.concatenate([self._tracks, born])
        self._name(first + np.flatnonzero(detections.scores >= thresholds.certain))

    def _name(self, rows: Indices) -> None:
        for row in rows:
            self._tracks["id"][row] = self._next_id
            self._changes.append(Change(True, self._next_id, self._tracks["label"][row]))
            self._next_id += 1

    def _retire(self, which: Mask) -> None:
        ended = self._tracks[which & (self._tracks["id"] != _CANDIDATE)]
        self._changes += [Change(False, int(track["id"]), track["label"]) for track in ended]
        self._tracks = self._tracks[~which]


def carry_forward(detections: Detections, motions: Iterable[MotionField | None]) -> Detections:
    """Where the objects of an earlier frame are after the frames whose `motions` are given."""
    boxes = to_centred(detections.boxes)
    shifts = np.zeros((len(boxes), 2))
    for motion in motions:
        if motion is not None:
            measured, known = motion.under(boxes)
            shifts = np.where(known[:, None], measured, shifts)  # Without a measure it moves as it last did.
        boxes[:, :2] += shifts
    return replace(detections, boxes=to_corners(boxes))
