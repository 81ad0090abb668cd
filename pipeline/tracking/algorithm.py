"""The tracking algorithm: predict, associate, correct, start tracks and end them.

A confident detection starts a *tentative* track, which is *confirmed*, and given an ID, when it is detected
again. A track that the latest detections miss is *lost*, and ends unless it is matched again soon. Its label
is a vote. One that is a rider, or whose class was not asked for, is *hidden*: tracked, but not reported.

Boxes are in fractions of the picture, and times in seconds. The loops over tracks are compiled, in `steps`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats, to_centred, to_corners
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import Thresholds
from tracklane.pipeline.domain.messages import TrackedObject
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.tracking import steps
from tracklane.pipeline.tracking.association import assign
from tracklane.pipeline.tracking.class_table import ClassTable
from tracklane.pipeline.tracking.classes import leaders_of
from tracklane.pipeline.tracking.following import carry
from tracklane.pipeline.tracking.records import (
    DETECTION,
    EGO_MOTION,
    TENTATIVE_ID,
    TRACK,
    UNREPORTED_ID,
    Records,
)
from tracklane.pipeline.tracking.sampling import Cells
from tracklane.pipeline.tracking.state import TrackerState, from_columns, to_columns

_NO_MOTION = np.zeros((0, 0, 2), np.int16)

VisibleTracks = tuple[steps.Integers, steps.Integers, Floats, Floats]


class TrackChange(NamedTuple):
    """The start or the end of a confirmed track, or a change of its label."""

    kind: Literal["started", "relabelled", "ended"]
    id: int
    label: str
    first_box: Sequence[float] = ()
    """For a start, the centred box where the track began: at its first detection, or at the edge."""


class Tracker:
    """An online multi-object tracker for one camera.

    Call `advance` for every frame. Then call `update` if the detector ran on that frame, even if it found
    nothing. IDs count up from `first_id`. With `bounded=False` the picture's edges are unknown, and boxes may
    be in any unit.
    """

    def __init__(self, first_id: int = 1, bounded: bool = True) -> None:
        self._bounded = bounded
        self._next_id = first_id
        self._tracks = np.zeros(0, TRACK)
        self._ego_motion = np.zeros(1, EGO_MOTION)
        self._aspect = 1.0
        self._step: tuple[Cells, float] = _NO_MOTION, 0.0
        """The current frame's motion field, and the seconds that it spans."""
        self._classes = ClassTable()
        self._has_updated = False
        self._changes: list[TrackChange] = []

    def __len__(self) -> int:
        """Returns the number of tracks, including tentative and lost ones."""
        return len(self._tracks)

    def save(self) -> TrackerState:
        """Returns the state from which `restore` makes an identical tracker."""
        return TrackerState(
            next_id=self._next_id,
            labels=self._classes.labels_of(self._tracks["class_index"]),
            columns=to_columns(self._tracks),
            camera=self._ego_motion.tobytes(),
            classes=list(self._classes.labels),
            proven=self._classes.proven_labels(),
            has_updated=self._has_updated,
        )

    @classmethod
    def restore(cls, state: TrackerState) -> "Tracker":
        """Returns a tracker that continues from a saved state."""
        tracker = cls(state.next_id)
        tracker._classes = ClassTable(state.classes, state.proven)
        tracker._tracks = from_columns(state.columns, tracker._classes.indices_of(state.labels))
        tracker._has_updated = state.has_updated
        tracker._ego_motion = np.frombuffer(state.camera, EGO_MOTION).copy()
        return tracker

    def advance(self, seconds: float, motion: MotionField | None, aspect: float = 1.0) -> bool:
        """Predicts the tracks in a frame that is `seconds` later, and `aspect` times as wide as high.

        Returns False if no track has ended and the visible ones are just as they were, as in a still scene.
        """
        self._aspect = aspect
        cells = _NO_MOTION if motion is None else motion.cells
        self._step = cells, seconds
        still = motion is not None and motion.is_still
        any_expired, any_moved = steps.predict(
            self._tracks, self._ego_motion, seconds, cells, still, aspect, self._bounded
        )
        if any_expired:
            self._remove_tracks()
        return any_expired or any_moved

    def update(
        self,
        detections: Detections,
        thresholds: Thresholds,
        classes: Sequence[str] = (),
        confident: Floats | None = None,
    ) -> None:
        """Matches the current frame's detections to tracks, then corrects, starts and ends tracks.

        Only objects of `classes` are reported, or all if that is empty. `confident` (N,) gives each detection
        a threshold of its own in place of `thresholds.confident`.
        """
        self._classes.want(classes)
        records, object_count = self._to_records(detections, thresholds, classes, confident)
        objects, class_records = records[:object_count], self._classes.records
        if self._step[0].size:
            steps.measure_velocities(objects, *self._step)
        affinity = steps.compute_affinity(
            self._tracks, self._ego_motion, objects, class_records, self._aspect
        )

        capacity = len(self._tracks) + object_count
        updated, matches = np.zeros(capacity, TRACK), np.empty(capacity, np.int64)
        count = steps.correct(
            self._tracks,
            objects,
            class_records,
            affinity,
            assign(affinity),
            updated,
            matches,
            self._aspect,
            self._bounded,
        )
        self._tracks = updated[:count]
        changed = steps.judge(
            self._tracks,
            matches,
            records,
            class_records,
            thresholds.certain,
            not self._has_updated,
            self._aspect,
            self._bounded,
        )
        self._has_updated = True
        for row, former_class in changed:
            self._report_change(row, former_class)
        self._remove_tracks()

    def objects(self, width: int, height: int) -> list[TrackedObject]:
        """Returns the visible tracks, with corner boxes in the pixels of a picture of this size."""
        return self.to_objects(self.visible_tracks(), width, height)

    def to_objects(self, visible: VisibleTracks, width: int, height: int) -> list[TrackedObject]:
        """Returns the same as `objects`, for a caller that already has the `visible_tracks`."""
        ids, class_indices, scores, centred = visible
        boxes = steps.to_pixels(centred, width, height)
        public_ids = ids.astype(object)
        public_ids[ids == TENTATIVE_ID] = None
        labels = self._classes.labels_of(class_indices)
        return list(map(TrackedObject, public_ids.tolist(), labels, scores.round(3).tolist(), boxes.tolist()))

    def visible_tracks(self) -> VisibleTracks:
        """Returns the visible tracks as arrays: IDs, class indices and scores (N,), and centred boxes (N, 4).

        A tentative track has `TENTATIVE_ID`. Class indices are the tracker's own, not the model's.
        """
        return steps.visible(self._tracks, self._bounded)

    def confirmed_labels(self) -> dict[int, str]:
        """Returns the label of every track that has an ID, by that ID, including lost tracks."""
        confirmed = self._tracks[self._tracks["id"] > TENTATIVE_ID]
        labels = self._classes.labels_of(confirmed["class_index"])
        return dict(zip(confirmed["id"].tolist(), labels, strict=True))

    def end_all(self) -> None:
        """Ends every track, as when the video ends."""
        self._remove_tracks(np.ones(len(self), bool))

    def end_ids(self, ids: Sequence[int]) -> None:
        """Ends the tracks that have these IDs."""
        self._remove_tracks(np.isin(self._tracks["id"], ids))

    def end_where(self, predicate: Callable[[Floats], NDArray[np.bool_]]) -> None:
        """Ends the tracks, lost ones included, whose centred boxes (N, 4) `predicate` marks."""
        self._remove_tracks(predicate(np.ascontiguousarray(self._tracks["box"])))

    def take_changes(self) -> list[TrackChange]:
        """Returns the changes to tracks since the last call."""
        changes, self._changes = self._changes, []
        return changes

    def _to_records(
        self, detections: Detections, thresholds: Thresholds, classes: Sequence[str], confident: Floats | None
    ) -> tuple[Records, int]:
        """Returns `DETECTION` records, with duplicates last, and how many objects they show."""
        if confident is None:
            confident = np.full(len(detections), thresholds.confident)
        leaders = leaders_of(detections, thresholds.nms_iou, classes)
        is_duplicate = leaders != np.arange(len(leaders))
        duplicates = int(np.count_nonzero(is_duplicate))
        if duplicates:
            order = np.argsort(is_duplicate, kind="stable")
            detections, confident = detections[order], confident[order]
            leaders = np.argsort(order)[leaders[order]]  # The leaders' rows have moved too.
        class_indices = self._classes.indices_of(detections.labels.tolist())
        records = np.empty(len(detections), DETECTION)
        steps.fill_detections(
            records,
            to_centred(detections.boxes),
            detections.scores,
            class_indices,
            leaders,
            detections.colours,
            thresholds.weak,
            confident,
            self._classes.records,
            self._aspect,
        )
        return records, len(records) - duplicates

    def _report_change(self, row: int, former_class: int) -> None:
        """Gives a track that is due an ID the next one, takes it from one that is hidden, or relabels it."""
        track = self._tracks[row]
        track_id, label = int(track["id"]), self._classes.labels[track["class_index"]]
        if track_id == UNREPORTED_ID:
            self._changes.append(TrackChange("started", self._next_id, label, track["first_box"].tolist()))
            track["id"] = self._next_id
            self._next_id += 1
        elif track["hidden"]:
            self._changes.append(TrackChange("ended", track_id, self._classes.labels[former_class]))
            track["id"] = UNREPORTED_ID
        else:
            self._changes.append(TrackChange("relabelled", track_id, label))

    def _remove_tracks(self, marked: NDArray[np.bool_] | None = None) -> None:
        """Removes the tracks that have expired or are `marked`, and records the ends of confirmed ones."""
        if marked is None:
            marked = np.zeros(len(self), bool)
        ended, kept = steps.remove_expired(self._tracks, marked)
        for track_id, class_index in ended.tolist():
            self._changes.append(TrackChange("ended", track_id, self._classes.labels[class_index]))
        self._tracks = self._tracks[:kept]


def carry_forward(detections: Detections, motions: Sequence[MotionField | None]) -> Detections:
    """Moves an earlier frame's detections to the current frame, through the motion of each frame since."""
    if not motions:
        return detections
    boxes = to_centred(detections.boxes)
    shifts = np.zeros((len(boxes), 2))
    for motion in motions:
        carry(boxes, shifts, _NO_MOTION if motion is None else motion.cells)
    return replace(detections, boxes=to_corners(boxes))
