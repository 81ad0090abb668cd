"""Runs the tracker over stored detections, frame by frame as if they came from a camera."""

from collections.abc import Iterator

import numpy as np

from tracklane.engines.boxes import Floats, to_corners
from tracklane.engines.colours import SIGNATURE_LENGTH
from tracklane.engines.detections import Detections
from tracklane.pipeline.tracking.algorithm import Tracker
from tracklane.pipeline.tracking.records import TENTATIVE_ID
from tracklane.pipeline.tracking.score_scale import ScoreScale

_MIN_SIDE = 1e-6
"""A box that is no wider or no higher than this has no area, and is passed over."""
_CLASSES = ("object",)
"""The one class that stored detections are taken to have."""


def replay(rows: Floats, fps: float, scale: ScoreScale) -> Floats:
    """Tracks a video's stored detections, and returns the confirmed tracks in each frame.

    `rows` is (N, 6): frame, left, top, width, height and score, in order of frame. A frame without rows is
    one in which nothing was found. The result is (M, 7): frame, ID, left, top, width, height and score.
    """
    thresholds = scale.thresholds
    tracker = Tracker(bounded=False)
    no_detections = Detections.of()
    # An empty first entry gives the concatenation below its shapes, even if no track ever starts.
    frames, views = [0], [tracker.visible_tracks()]
    for first_frame, end_frame, detections in _detected_frames(rows, scale):
        for frame in range(first_frame, end_frame):
            tracker.advance(1 / fps, None)
            tracker.update(detections if frame == first_frame else no_detections, thresholds, _CLASSES)
            tracker.take_changes()  # They are not needed, and would pile up.
            if len(tracker) == 0:  # Nothing can happen before the next detections, however far off.
                break
            frames.append(frame)
            views.append(tracker.visible_tracks())

    ids, _, scores, boxes = map(np.concatenate, zip(*views, strict=True))
    frame_of_row = np.repeat(frames, [len(frame_ids) for frame_ids, *_ in views])
    top_lefts, sizes = to_corners(boxes)[:, :2], boxes[:, 2:]
    table = np.column_stack([frame_of_row, ids, top_lefts, sizes, scores * scale.perfect])
    return table.compress(ids != TENTATIVE_ID, axis=0)


def _detected_frames(rows: Floats, scale: ScoreScale) -> Iterator[tuple[int, int, Detections]]:
    """Yields each frame that has usable detections, the next such frame (or the end), and the detections."""
    frames, top_lefts, sizes = rows[:, 0].astype(int), rows[:, 1:3], rows[:, 3:5]
    scores = rows[:, 5] / scale.perfect
    end_of_video = int(frames.max(initial=0)) + 1
    corners = np.hstack([top_lefts, top_lefts + sizes])
    has_area = (corners[:, 2:] - corners[:, :2] > _MIN_SIDE).all(axis=1)
    usable = has_area & (scores >= scale.thresholds.weak)
    frames, corners, scores = frames[usable], corners[usable], scores[usable]

    numbers, starts, counts = np.unique(frames, return_index=True, return_counts=True)
    ends = np.append(numbers, end_of_video)[1:]
    # Stored detections have neither classes nor colours, so every frame shares the same blank ones.
    labels = np.full(counts.max(initial=0), _CLASSES[0])
    colours = np.zeros((len(labels), SIGNATURE_LENGTH), np.uint8)
    for frame, end, start, count in np.column_stack([numbers, ends, starts, counts]).tolist():
        here = slice(start, start + count)
        yield frame, end, Detections(corners[here], scores[here], labels[:count], colours[:count])
