"""The tracker's steps over all tracks, each as one compiled call. `algorithm` gives their order.

`ego_motion` is an array of one `EGO_MOTION` record, `aspect` is the picture's width over its height, and
`bounded` is as for `Tracker`.
"""

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking import edges, kalman, lifecycle
from tracklane.pipeline.tracking.association import affinity_matrix
from tracklane.pipeline.tracking.camera_motion import correct_shift, predict_shift
from tracklane.pipeline.tracking.following import move
from tracklane.pipeline.tracking.jit import array_type, inlined, kernel
from tracklane.pipeline.tracking.records import (
    CONFIDENT,
    DETECTION_ARRAY,
    EGO_MOTION_ARRAY,
    TENTATIVE_ID,
    TRACK_ARRAY,
    Records,
)
from tracklane.pipeline.tracking.sampling import CELL_ARRAY, Cells

Integers = NDArray[np.int64]

_MIN_STEP_SECONDS = 1e-3
"""Velocities are found by dividing by the time step, so frames with one timestamp count as this far apart."""
_MAX_GAP_SECONDS = 3.0
"""After a longer gap between frames, with no motion field, where an object went is unknown."""


@kernel(TRACK_ARRAY, EGO_MOTION_ARRAY, float, CELL_ARRAY, float)
def predict(tracks: Records, ego_motion: Records, seconds: float, cells: Cells, aspect: float) -> bool:
    """The prediction step: moves the tracks, in place, to a frame `seconds` later, and advances their timers.

    Boxes move by the motion field `cells`, or at their own velocity where that is empty or implausible.
    Returns whether any track has now expired. It removes none: `remove_expired` does that.
    """
    step = max(seconds, _MIN_STEP_SECONDS)
    camera_shift = predict_shift(ego_motion[0], step, cells)
    any_expired = False
    for track in tracks:
        if seconds > _MAX_GAP_SECONDS and cells.size == 0 and not track.lost:
            lifecycle.mark_lost(track)
            track.occluded = False
        else:
            # However rare the frames, a track lives to meet the next one's detections.
            track.time_since_hit += min(seconds, _MAX_GAP_SECONDS)
            if track.lost:
                track.time_lost += seconds
        move(track, step, cells, camera_shift, aspect)
        if not track.lost:
            edges.extend_to_edge(track, aspect)
        if lifecycle.has_expired(track, len(tracks)):
            any_expired = True
    return any_expired


@inlined
def _confidence(score: float, weak: float, confident: float) -> float:
    """Maps a model's score to the shared scale: `weak` to 0, `confident` to `CONFIDENT`, and 1 to 1."""
    if score >= confident:
        share = (score - confident) / max(1 - confident, 1e-9)
        return min(1.0, CONFIDENT + (1 - CONFIDENT) * share)
    return max(0.0, CONFIDENT * (score - weak) / max(confident - weak, 1e-9))


@kernel(
    DETECTION_ARRAY,
    array_type(float, 2),
    array_type(float),
    array_type(np.int64),
    array_type(np.uint8, 2),
    float,
    array_type(float),
)
def fill_detections(
    detections: Records,
    boxes: Floats,
    scores: Floats,
    class_indices: Integers,
    colours: NDArray[np.uint8],
    weak: float,
    confident: Floats,
) -> None:
    """Fills N `DETECTION` records from parallel arrays of N rows. `boxes` are centred."""
    for row, detection in enumerate(detections):
        detection.class_index = class_indices[row]
        detection.score = scores[row]
        detection.confidence = _confidence(scores[row], weak, confident[row])
        for axis in range(4):
            detection.box[axis] = boxes[row, axis]
        for index in range(colours.shape[1]):
            detection.colours[index] = colours[row, index]
        kalman.set_measurement_noise(detection)


@kernel(TRACK_ARRAY, EGO_MOTION_ARRAY, DETECTION_ARRAY)
def compute_affinity(tracks: Records, ego_motion: Records, detections: Records) -> Floats:
    """Compensates the tracks for ego-motion, in place, and returns their `affinity_matrix`."""
    correct_shift(ego_motion[0], tracks, detections)
    return affinity_matrix(tracks, detections)


@kernel(
    TRACK_ARRAY,
    DETECTION_ARRAY,
    array_type(float, 2),
    array_type(np.int32),
    TRACK_ARRAY,
    array_type(bool, writable=True),
    float,
    float,
    bool,
)
def correct(
    tracks: Records,
    detections: Records,
    affinity: Floats,
    assignment: NDArray[np.int32],
    updated: Records,
    newly_confirmed: NDArray[np.bool_],
    certain: float,
    aspect: float,
    bounded: bool,
) -> int:
    """Corrects each track by its assigned detection, and starts tracks at the confident ones that are left.

    `updated` and `newly_confirmed` are the outputs: zeros, with a row for each track and each detection.
    `updated` gets the existing tracks and then the new ones, whose total number is returned.
    `newly_confirmed` marks its rows that are due an ID. A score of `certain` confirms a new track at once.
    """
    matched = np.zeros(len(detections), np.bool_)
    for row in range(len(tracks)):
        updated[row] = tracks[row]
        track, column = updated[row], assignment[row]
        if affinity[row, column] == 0:
            lifecycle.mark_lost(track)
            continue
        lifecycle.mark_matched(track, detections, column)
        if bounded:
            edges.mark_truncation(track, detections[column], aspect)
        matched[column] = True
        newly_confirmed[row] = track.id == TENTATIVE_ID and detections[column].confidence >= CONFIDENT

    count = len(tracks)
    for column, detection in enumerate(detections):
        if not matched[column] and detection.confidence >= CONFIDENT:
            if detection.score >= certain:
                newly_confirmed[count] = not lifecycle.may_be_duplicate(detection, updated[:count])
            lifecycle.start_track(updated[count], detection, aspect)
            if bounded:
                edges.mark_truncation(updated[count], detection, aspect)
            count += 1

    for track in updated[:count]:
        if track.lost:
            lifecycle.mark_occlusion(track, updated[:count])
    return count


@kernel(TRACK_ARRAY, array_type(bool))
def remove_expired(tracks: Records, marked: NDArray[np.bool_]) -> tuple[Integers, int]:
    """Removes the expired and the `marked` tracks, by moving those that are kept to the front of the array.

    Returns the ID and class index of each confirmed track that was removed, as (N, 2), and the number kept.
    """
    ended = np.empty((len(tracks), 2), np.int64)
    kept_count = ended_count = 0
    for row, track in enumerate(tracks):
        if not (marked[row] or lifecycle.has_expired(track, len(tracks))):
            tracks[kept_count] = track
            kept_count += 1
        elif track.id != TENTATIVE_ID:
            ended[ended_count, 0] = track.id
            ended[ended_count, 1] = track.class_index
            ended_count += 1
    return ended[:ended_count], kept_count


@kernel(TRACK_ARRAY, bool)
def visible(tracks: Records, bounded: bool) -> tuple[Integers, Integers, Floats, Floats]:
    """Returns the IDs, class indices and scores (N,) and the centred boxes (N, 4) of the tracks to report."""
    ids = np.empty(len(tracks), np.int64)
    class_indices = np.empty(len(tracks), np.int64)
    scores = np.empty(len(tracks))
    boxes = np.empty((len(tracks), 4))
    count = 0
    for track in tracks:
        if lifecycle.is_visible(track, bounded):
            ids[count] = track.id
            class_indices[count] = track.class_index
            scores[count] = track.score
            for axis in range(4):
                boxes[count, axis] = track.box[axis]
            count += 1
    return ids[:count], class_indices[:count], scores[:count], boxes[:count]


@kernel(array_type(float, 2), int, int)
def to_pixels(centred: Floats, width: int, height: int) -> Floats:
    """Converts (N, 4) centred boxes in fractions to corner boxes within a picture, to a tenth of a pixel.

    Rounding outwards keeps the smallest box from losing its area.
    """
    corners = np.empty((len(centred), 4))
    for row in range(len(centred)):
        for axis, side in enumerate((width, height)):
            centre, half = centred[row, axis], centred[row, 2 + axis] / 2
            low = min(max(centre - half, 0.0), 1.0) * side
            high = min(max(centre + half, 0.0), 1.0) * side
            corners[row, axis] = np.floor(low * 10 + 1e-6) / 10
            corners[row, 2 + axis] = np.ceil(high * 10 - 1e-6) / 10
    return corners
