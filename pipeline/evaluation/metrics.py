"""HOTA (Luiten et al., 2021) and IDF1 (Ristani et al., 2016), as TrackEval computes them.

Tracks are MOTChallenge rows: frame, ID, left, top, width and height, and any further columns.
"""

from collections.abc import Iterator
from typing import NamedTuple

import lap
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats, iou
from tracklane.pipeline.evaluation.ground_truth import GroundTruth

_EPSILON = 1e-12
_HOTA_IOUS = np.linspace(0.05, 0.95, 19) - _EPSILON
_MATCH_IOU = 0.5 - _EPSILON

Indices = NDArray[np.intp]


class TrackingScores(Struct):
    """How well tracks agree with labels. Scores are from 0 to 1."""

    hota: float
    deta: float
    """HOTA's detection accuracy: how well the boxes were found."""
    assa: float
    """HOTA's association accuracy: how well the boxes that were found are linked into tracks."""
    idf1: float
    labelled_ids: int
    found_ids: int


class _Frame(NamedTuple):
    """One frame's scored labels and tracks, as indices into the video's rows."""

    labels: Indices
    tracks: Indices
    ious: Floats
    """(labels, tracks)."""


class _Tally(NamedTuple):
    """The sums of one video, which add up over several. Arrays have a value for each of `_HOTA_IOUS`."""

    matches: Floats
    association: Floats
    """The sum of the matches' association scores."""
    boxes: int
    """Labelled and tracked together."""
    id_matches: float
    """The boxes that match when each labelled ID is paired with one found ID for the whole video."""
    labelled_ids: int
    found_ids: int


def score_tracks(*videos: tuple[GroundTruth, Floats]) -> TrackingScores:
    """Returns the combined scores of videos, each given as its labels and its tracks."""
    tallies = [_tally(*video) for video in videos]
    total = _Tally._make(map(sum, zip(*tallies, strict=True)))
    detection = total.matches / np.maximum(total.boxes - total.matches, 1)
    association = total.association / np.maximum(total.matches, 1)
    return TrackingScores(
        hota=float(np.sqrt(detection * association).mean()),
        deta=float(detection.mean()),
        assa=float(association.mean()),
        idf1=2 * total.id_matches / max(total.boxes, 1),
        labelled_ids=total.labelled_ids,
        found_ids=total.found_ids,
    )


def lie_on_labels(truth: GroundTruth, tracks: Floats) -> NDArray[np.bool_]:
    """Returns for each row of `tracks` whether a scored label of its frame overlaps it enough to match."""
    found = np.zeros(len(tracks), bool)
    for frame in _scored_frames(truth, tracks):
        found[frame.tracks] = (frame.ious >= _MATCH_IOU).any(axis=0)
    return found


def _tally(truth: GroundTruth, tracks: Floats) -> _Tally:
    frames = list(_scored_frames(truth, tracks))
    if not frames:
        return _Tally(np.zeros(len(_HOTA_IOUS)), np.zeros(len(_HOTA_IOUS)), 0, 0, 0, 0)
    true_ids, true_lengths = _number_ids(truth.rows, np.concatenate([frame.labels for frame in frames]))
    track_ids, track_lengths = _number_ids(tracks, np.concatenate([frame.tracks for frame in frames]))

    # Most pairs of IDs never meet, so only the overlaps are kept: by frame, in `nonzero`'s order.
    keys, ious, shares = [], [], []
    for frame in frames:
        rows, columns = np.nonzero(frame.ious)
        rivals = frame.ious.sum(axis=0) + frame.ious.sum(axis=1, keepdims=True) - frame.ious
        keys.append(true_ids[frame.labels[rows]] * len(track_lengths) + track_ids[frame.tracks[columns]])
        ious.append(frame.ious[rows, columns])
        shares.append(frame.ious[rows, columns] / rivals[rows, columns])
    pairs, pair_of_overlap = np.unique(np.concatenate(keys), return_inverse=True)
    true_of_pair, track_of_pair = np.divmod(pairs, max(len(track_lengths), 1))
    joint_lengths = true_lengths[true_of_pair] + track_lengths[track_of_pair]

    def sum_by_pair(values: NDArray[np.float64 | np.bool_]) -> Floats:
        return np.bincount(pair_of_overlap, values, len(pairs)).astype(np.float64)

    # How well each pair of IDs agrees over the whole video decides between them in each frame.
    shared = sum_by_pair(np.concatenate(shares))
    alignment = (shared / (joint_lengths - shared))[pair_of_overlap]
    by_frame = np.split(alignment, np.cumsum([len(each) for each in ious])[:-1])
    matched_ious = np.concatenate(list(map(_matched_ious, frames, by_frame)))
    matches = np.array([sum_by_pair(matched_ious >= threshold) for threshold in _HOTA_IOUS])
    frames_together = sum_by_pair(np.concatenate(ious) >= _MATCH_IOU)
    return _Tally(
        matches=matches.sum(axis=1),
        association=(matches**2 / np.maximum(joint_lengths - matches, 1)).sum(axis=1),
        boxes=int(true_lengths.sum() + track_lengths.sum()),
        id_matches=_best_total(true_of_pair, track_of_pair, frames_together),
        labelled_ids=len(true_lengths),
        found_ids=len(track_lengths),
    )


def _scored_frames(truth: GroundTruth, tracks: Floats) -> Iterator[_Frame]:
    """Yields each frame without the labels that are not scored, nor the tracks that lie on distractors."""
    numbers = np.union1d(truth.rows[:, 0], tracks[:, 0])
    label_boxes, track_boxes = corners_of(truth.rows), corners_of(tracks)
    for labels, found in zip(rows_by_frame(truth.rows, numbers), rows_by_frame(tracks, numbers), strict=True):
        ious = iou(label_boxes[labels], track_boxes[found])
        scored, kept = truth.scored[labels], np.ones(len(found), bool)
        if truth.distractors[labels].any():
            rows, columns = _best_pairs(np.where(ious >= _MATCH_IOU, ious, 0))
            kept[columns[truth.distractors[labels[rows]]]] = False
        yield _Frame(labels[scored], found[kept], ious[np.ix_(scored, kept)])


def rows_by_frame(rows: Floats, numbers: Floats) -> Iterator[Indices]:
    """Yields the indices of the rows in each of the frames with these numbers."""
    order = np.argsort(rows[:, 0], kind="stable")
    frames = rows[order, 0]
    for start, end in zip(frames.searchsorted(numbers), frames.searchsorted(numbers, "right"), strict=True):
        yield order[start:end]


def corners_of(rows: Floats) -> Floats:
    """Returns the boxes of MOTChallenge rows as (N, 4) left, top, right and bottom."""
    return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])


def _number_ids(rows: Floats, used: Indices) -> tuple[Indices, Indices]:
    """Numbers the IDs of the `used` rows from 0. Returns each row's number, and each number's row count."""
    numbers = np.zeros(len(rows), np.intp)
    _, numbers[used], lengths = np.unique(rows[used, 1], return_inverse=True, return_counts=True)
    return numbers, lengths


def _matched_ious(frame: _Frame, alignment: Floats) -> Floats:
    """Pairs a frame's labels and tracks. Returns the IoU of each of its overlaps, or 0 if that is no pair."""
    overlaps = np.nonzero(frame.ious)
    scores, matched = np.zeros_like(frame.ious), np.zeros_like(frame.ious)
    scores[overlaps] = alignment * frame.ious[overlaps]
    pairs = _best_pairs(scores)
    matched[pairs] = frame.ious[pairs]
    return matched[overlaps]


def _best_total(rows: Indices, columns: Indices, values: Floats) -> float:
    """Returns the highest total of one-to-one pairs in a table that is given by its cells."""
    filled = values > 0
    distinct_rows, rows = np.unique(rows[filled], return_inverse=True)
    distinct_columns, columns = np.unique(columns[filled], return_inverse=True)
    table = np.zeros((len(distinct_rows), len(distinct_columns)))
    table[rows, columns] = values[filled]
    return float(table[_best_pairs(table)].sum())


def _best_pairs(scores: Floats) -> tuple[Indices, Indices]:
    """Returns the rows and columns of the one-to-one pairs, scoring above 0, with the highest total."""
    if scores.size == 0:
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    column_of_row, _ = lap.lapjv(-scores, extend_cost=True, return_cost=False)
    rows = np.flatnonzero(column_of_row >= 0)
    rows = rows[scores[rows, column_of_row[rows]] > 0]
    return rows, column_of_row[rows]
