"""Runs the tracker over stored detections, frame by frame as if they came from a camera."""

import itertools

import numpy as np

from tracklane.engines.boxes import Floats, to_corners
from tracklane.engines.colours import SIGNATURE_LENGTH
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import Thresholds
from tracklane.pipeline.tracking.algorithm import Tracker
from tracklane.pipeline.tracking.records import CANDIDATE

_MIN_SIDE = 1e-6


def replay(rows: Floats, fps: float, thresholds: Thresholds) -> Floats:
    """From `mot_text.read_detections` to the rows of `mot_text.write_tracks`.

    A frame without rows is one in which nothing was found.
    """
    last = int(rows[:, 0].max(initial=0))
    corners = np.hstack([rows[:, 1:3], rows[:, 1:3] + rows[:, 3:5]])
    usable = (rows[:, 5] >= thresholds.weak) & (corners[:, 2:] - corners[:, :2] > _MIN_SIDE).all(axis=1)
    rows, corners, scores = rows[usable], corners[usable], rows[usable, 5]
    frames, starts, counts = np.unique(rows[:, 0].astype(int), return_index=True, return_counts=True)
    most = counts.max(initial=0)
    labels, colours = np.full(most, ""), np.zeros((most, SIGNATURE_LENGTH), np.uint8)

    tracker, nothing = Tracker(bounded=False), Detections.of()
    numbers, seen = [0], [tracker.in_view()]
    stretches = itertools.pairwise([*frames.tolist(), last + 1])
    for (first, following), start, count in zip(stretches, starts.tolist(), counts.tolist(), strict=True):
        here = slice(start, start + count)
        found = Detections(corners[here], scores[here], labels[:count], colours[:count])
        for frame in range(first, following):
            tracker.advance(1 / fps, None)
            tracker.update(found if frame == first else nothing, thresholds)
            tracker.take_changes()
            if not len(tracker):
                break
            numbers.append(frame)
            seen.append(tracker.in_view())

    ids, _, scores, boxes = map(np.concatenate, zip(*seen, strict=True))
    frames = np.repeat(numbers, [len(each[0]) for each in seen])
    table = np.column_stack([frames, ids, to_corners(boxes)[:, :2], boxes[:, 2:], scores])
    return table.compress(ids != CANDIDATE, axis=0)
