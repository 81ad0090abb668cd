"""HOTA (Luiten et al., 2021), the tracking metric of the quality tests, from 0 to 100.

The benchmarks use TrackEval, which needs an environment of its own. This gives the same figures.
"""

from typing import NamedTuple

import lap
import numpy as np

from tracklane.engines.boxes import iou

_IOU_THRESHOLDS = np.linspace(0.05, 0.95, 19) - 1e-12
_PEDESTRIAN = 1
_DISTRACTORS = (2, 7, 8, 12)
"""MOT16's classes that may be tracked without penalty: riders, static people, look-alikes and reflections."""


class _Frame(NamedTuple):
    true_ids: np.ndarray
    track_ids: np.ndarray
    ious: np.ndarray
    """(labels, tracks)."""


def hota(*videos):
    """Returns the combined HOTA of videos, each given as a pair of arrays (labels, tracks).

    Both hold MOTChallenge rows: frame, ID, left, top, width, height. Labels go on with a flag that is 0 for
    a box that is not scored, and those of MOT16 and later with a class and a visibility.
    """
    matches, association, boxes = np.sum([_totals(*video) for video in videos], axis=0)
    # HOTA is the geometric mean of matches / (boxes - matches) and association / matches.
    return 100 * np.sqrt(association / (boxes - matches)).mean()


def read_labels(path):
    return np.loadtxt(path, delimiter=",", ndmin=2)


def tracks_in(messages):
    """Returns the MOTChallenge rows of the objects that have an ID in a camera's track messages."""
    rows = []
    for message in messages:
        for item in message["objects"]:
            if item["id"] is not None:
                left, top, right, bottom = item["box"]
                rows.append([message["frame"] + 1, item["id"], left, top, right - left, bottom - top])
    return np.array(rows).reshape(-1, 6)


def _totals(labels, tracks):
    """Returns one video's matches, the sum of their association scores, and its boxes, at each threshold."""
    labels, tracks = _renumbered(labels), _renumbered(tracks)
    frames = [
        _scored_frame(labels[labels[:, 0] == number], tracks[tracks[:, 0] == number])
        for number in np.union1d(labels[:, 0], tracks[:, 0])
    ]
    true_lengths = np.bincount(np.concatenate([frame.true_ids for frame in frames]))
    track_lengths = np.bincount(np.concatenate([frame.track_ids for frame in frames]))
    joint_lengths = true_lengths[:, None] + track_lengths

    # How well each pair of IDs agrees over the whole video decides between them in each frame.
    shared = np.zeros(joint_lengths.shape)
    for true_ids, track_ids, ious in frames:
        rivals = ious.sum(axis=0) + ious.sum(axis=1, keepdims=True) - ious
        shared[np.ix_(true_ids, track_ids)] += ious / np.maximum(rivals, 1e-12)
    alignment = shared / np.maximum(joint_lengths - shared, 1e-12)

    matches = np.zeros((len(_IOU_THRESHOLDS), *joint_lengths.shape))
    for true_ids, track_ids, ious in frames:
        rows, columns = _best_pairs(alignment[np.ix_(true_ids, track_ids)] * ious)
        matches[:, true_ids[rows], track_ids[columns]] += ious[rows, columns] >= _IOU_THRESHOLDS[:, None]
    association = matches**2 / np.maximum(joint_lengths - matches, 1)
    boxes = np.full(len(_IOU_THRESHOLDS), true_lengths.sum() + track_lengths.sum())
    return matches.sum(axis=(1, 2)), association.sum(axis=(1, 2)), boxes


def _renumbered(rows):
    """Returns a copy whose IDs count from 0."""
    rows = rows.copy()
    _, rows[:, 1] = np.unique(rows[:, 1], return_inverse=True)
    return rows


def _scored_frame(labels, tracks):
    """Returns one frame without the labels that are not scored, nor the tracks that lie on distractors."""
    ious = iou(_corners(labels), _corners(tracks))
    scored, kept = labels[:, 6] != 0, np.ones(len(tracks), bool)
    if labels.shape[1] == 9:
        classes = labels[:, 7]
        scored &= classes == _PEDESTRIAN
        rows, columns = _best_pairs(np.where(ious >= 0.5, ious, 0))
        kept[columns[np.isin(classes[rows], _DISTRACTORS)]] = False
    return _Frame(labels[scored, 1].astype(int), tracks[kept, 1].astype(int), ious[np.ix_(scored, kept)])


def _corners(rows):
    return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])


def _best_pairs(scores):
    """Returns the rows and columns of the one-to-one pairs, scoring above 0, with the highest total."""
    if scores.size == 0:
        return np.zeros(0, int), np.zeros(0, int)
    column_of_row, _ = lap.lapjv(-scores, extend_cost=True, return_cost=False)
    rows = np.flatnonzero(column_of_row >= 0)
    rows = rows[scores[rows, column_of_row[rows]] > 0]
    return rows, column_of_row[rows]
