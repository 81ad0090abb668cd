"""The tracker's steps over all tracks, each as one compiled call. `algorithm` gives their order.

`ego_motion` is an array of one `EGO_MOTION` record, `aspect` is the picture's width over its height, and
`bounded` is as for `Tracker`. `classes` holds a `CLASS` record for each class index.
"""

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking import confirmation, edges, kalman, lifecycle, voting
from tracklane.pipeline.tracking.association import affinity_matrix
from tracklane.pipeline.tracking.camera_motion import correct_shift, predict_shift
from tracklane.pipeline.tracking.classes import UNRELATED, Family
from tracklane.pipeline.tracking.following import move, stand
from tracklane.pipeline.tracking.jit import array_type, inlined, kernel
from tracklane.pipeline.tracking.records import (
    CLASS_ARRAY,
    CONFIDENT,
    DETECTION_ARRAY,
    EGO_MOTION_ARRAY,
    TENTATIVE_ID,
    TRACK_ARRAY,
    UNREPORTED_ID,
    VEHICLE,
    WALKER,
    Records,
)
from tracklane.pipeline.tracking.sampling import CELL_ARRAY, Cells, box_shift, picture_shift

Integers = NDArray[np.int64]

_MIN_STEP_SECONDS = 1e-3
"""Velocities are found by dividing by the time step, so frames with one timestamp count as this far apart."""
_MAX_GAP_SECONDS = 3.0
"""After a longer gap between frames, with no motion field, where an object went is unknown."""
_MAX_WALKER_WIDTH = 0.8
"""The widest that a walker's box gets, as a share of its height."""


@kernel(TRACK_ARRAY, EGO_MOTION_ARRAY, float, CELL_ARRAY, bool, float, bool)
def predict(
    tracks: Records,
    ego_motion: Records,
    seconds: float,
    cells: Cells,
    still: bool,
    aspect: float,
    bounded: bool,
) -> tuple[bool, bool]:
    """The prediction step: moves the tracks, in place, to a frame `seconds` later, and advances their timers.

    Boxes move by the motion field `cells`, or at their own velocity where that is empty or implausible.
    In a `still` frame, only lost tracks move. Returns whether any track has now expired, and whether any that
    may be visible has moved. It removes none: `remove_expired` does that.
    """
    step = max(seconds, _MIN_STEP_SECONDS)
    camera_shift = predict_shift(ego_motion[0], step, cells)
    any_expired = any_moved = False
    for track in tracks:
        if still and not track.lost:
            stand(track, seconds)
            continue
        any_moved |= not track.lost or lifecycle.may_be_visible(track)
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
        elif bounded and edges.has_left(track, aspect):
            lifecycle.mark_gone(track)
        if lifecycle.has_expired(track, len(tracks)):
            any_expired = True
    return any_expired, any_moved


@inlined
def _motion_model(family: int, box: Floats, aspect: float) -> int:
    """Returns the motion model for a detection. Where its class does not tell, its shape does."""
    if family == Family.NONE:
        return VEHICLE if box[2] * aspect > _MAX_WALKER_WIDTH * box[3] else WALKER
    return VEHICLE if family in (Family.VEHICLE, Family.TWO_WHEELER) else WALKER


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
    array_type(np.int64),
    array_type(np.uint8, 2),
    float,
    array_type(float),
    CLASS_ARRAY,
    float,
)
def fill_detections(
    detections: Records,
    boxes: Floats,
    scores: Floats,
    class_indices: Integers,
    leaders: Integers,
    colours: NDArray[np.uint8],
    weak: float,
    confident: Floats,
    classes: Records,
    aspect: float,
) -> None:
    """Fills N `DETECTION` records from parallel arrays of N rows. `boxes` are centred."""
    for row, detection in enumerate(detections):
        detection.class_index = class_indices[row]
        detection.leader = leaders[row]
        detection.score = scores[row]
        detection.confidence = _confidence(scores[row], weak, confident[row])
        for axis in range(4):
            detection.box[axis] = boxes[row, axis]
        for index in range(colours.shape[1]):
            detection.colours[index] = colours[row, index]
        detection.model = _motion_model(classes[class_indices[row]].family, detection.box, aspect)
        kalman.set_measurement_noise(detection)
        detection.velocity_known = False


@kernel(DETECTION_ARRAY, CELL_ARRAY, float)
def measure_velocities(detections: Records, cells: Cells, seconds: float) -> None:
    """Gives detections the velocity of the motion field `cells`, which spans `seconds`, under their boxes."""
    _, camera_x, camera_y = picture_shift(cells)
    step = max(seconds, _MIN_STEP_SECONDS)
    for detection in detections:
        known, x, y = box_shift(cells, detection.box[0], detection.box[1], detection.box)
        detection.velocity_known = known
        detection.velocity[0] = (x - camera_x) / step
        detection.velocity[1] = (y - camera_y) / step


@kernel(TRACK_ARRAY, EGO_MOTION_ARRAY, DETECTION_ARRAY, CLASS_ARRAY, float)
def compute_affinity(
    tracks: Records, ego_motion: Records, detections: Records, classes: Records, aspect: float
) -> Floats:
    """Compensates the tracks for ego-motion, in place, and returns their `affinity_matrix`."""
    correct_shift(ego_motion[0], tracks, detections)
    return affinity_matrix(tracks, detections, classes, aspect)


@kernel(
    TRACK_ARRAY,
    DETECTION_ARRAY,
    CLASS_ARRAY,
    array_type(float, 2),
    array_type(np.int32),
    TRACK_ARRAY,
    array_type(np.int64, writable=True),
    float,
    bool,
)
def correct(
    tracks: Records,
    detections: Records,
    classes: Records,
    affinity: Floats,
    assignment: NDArray[np.int32],
    updated: Records,
    matches: Integers,
    aspect: float,
    bounded: bool,
) -> int:
    """Corrects each track by its assigned detection, and starts tracks at the confident ones that are left.

    `updated` (zeros) and `matches` are the outputs, with a row for each track and each detection. `updated`
    gets the existing tracks and then the new ones, whose total number is returned. `matches` gets the row of
    each one's detection, or -1 if it is lost.
    """
    matched = np.zeros(len(detections), np.bool_)
    for row in range(len(tracks)):
        updated[row] = tracks[row]
        track, column = updated[row], assignment[row]
        if affinity[row, column] == 0:
            lifecycle.mark_lost(track)
            matches[row] = -1
        else:
            lifecycle.mark_matched(track, detections, column)
            matched[column] = True
            matches[row] = column

    count = len(tracks)
    for column, detection in enumerate(detections):
        is_tracked = classes[detection.class_index].vote_weight > UNRELATED
        if is_tracked and not matched[column] and detection.confidence >= CONFIDENT:
            lifecycle.start_track(updated[count], detection, aspect)
            matches[count] = column
            count += 1

    for row, track in enumerate(updated[:count]):
        if track.lost:
            lifecycle.mark_occlusion(track, updated[:count])
        elif bounded:
            edges.mark_truncation(track, detections[matches[row]], aspect)
    return count


@kernel(TRACK_ARRAY, array_type(np.int64), DETECTION_ARRAY, CLASS_ARRAY, float, bool, float, bool)
def judge(
    tracks: Records,
    matches: Integers,
    detections: Records,
    classes: Records,
    certain: float,
    first_update: bool,
    aspect: float,
    bounded: bool,
) -> list[tuple[int, int]]:
    """Elects the tracks' labels, and confirms those that have earned it. `matches` is as `correct` gives it.

    `detections` includes the duplicates in other classes. Returns the row and the former class index of each
    track that is due an ID, or that has one and has been relabelled or hidden.
    """
    changed = [(0, 0) for _ in range(0)]  # An empty list whose type Numba can infer.
    has_two_wheelers = False
    for each in classes:
        has_two_wheelers |= each.family == Family.TWO_WHEELER
    for row, track in enumerate(tracks):
        former_class = track.class_index
        if not track.lost:
            voting.cast_votes(track, detections, matches[row])
            if has_two_wheelers and classes[track.class_index].family == Family.PERSON:
                voting.weigh_riding(track, tracks, classes, aspect)
        voting.elect(track, classes)
        track.was_present |= first_update
        if track.id == TENTATIVE_ID and not track.lost:
            detection = detections[matches[row]]
            if confirmation.has_earned_id(track, detection, tracks, classes, certain, first_update):
                track.id = UNREPORTED_ID
                if bounded and not track.was_present:
                    edges.trace_back_to_edge(track, detection)
        confirmation.prove_class(track, classes)
        is_due = track.id == UNREPORTED_ID and not track.hidden
        if is_due or (track.id > TENTATIVE_ID and (track.hidden or track.class_index != former_class)):
            changed.append((row, former_class))
        if track.hidden and track.id != TENTATIVE_ID:  # Should it be reported later, its path starts there.
            for axis in range(4):
                track.first_box[axis] = track.box[axis]
    return changed


@kernel(TRACK_ARRAY, array_type(bool))
def remove_expired(tracks: Records, marked: NDArray[np.bool_]) -> tuple[Integers, int]:
    """Removes the expired and the `marked` tracks, by moving those that are kept to the front of the array.

    Returns the ID and class index of each reported track that was removed, as (N, 2), and the number kept.
    """
    ended = np.empty((len(tracks), 2), np.int64)
    kept_count = ended_count = 0
    for row, track in enumerate(tracks):
        if not (marked[row] or lifecycle.has_expired(track, len(tracks))):
            tracks[kept_count] = track
            kept_count += 1
        elif track.id > TENTATIVE_ID:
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
