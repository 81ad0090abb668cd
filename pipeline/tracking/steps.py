"""The tracker's steps over all tracks, each as one compiled call."""

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking import edges, kalman, lifecycle
from tracklane.pipeline.tracking.association import weigh_pairs
from tracklane.pipeline.tracking.camera_motion import correct_shift, predict_shift
from tracklane.pipeline.tracking.following import move
from tracklane.pipeline.tracking.jit import array, entry
from tracklane.pipeline.tracking.records import CAMERAS, CANDIDATE, CONFIDENT, SIGHTINGS, TRACKS, Records
from tracklane.pipeline.tracking.sampling import CELLS, Cells

Integers = NDArray[np.int64]

_SHORTEST_STEP = 1e-3
_LONGEST_GAP = 3.0
"""Over a longer one without motion, where an object went is unknown."""


@entry(TRACKS, CAMERAS, float, CELLS, float)
def predict(tracks: Records, camera: Records, seconds: float, cells: Cells, aspect: float) -> bool:
    """Returns whether any track is over."""
    step, any_over = max(seconds, _SHORTEST_STEP), False
    shift = predict_shift(camera[0], step, cells)
    for track in tracks:
        if seconds > _LONGEST_GAP and not cells.size and not track.lost:
            lifecycle.miss(track)
            track.covered = False
        else:
            # However rare the frames, a track lives to meet the next one's detections.
            track.unseen += min(seconds, _LONGEST_GAP)
            track.missed += seconds * track.lost
        move(track, step, cells, shift, aspect)
        if not track.lost:
            edges.reach_the_edge(track, aspect)
        any_over |= lifecycle.is_over(track, len(tracks))
    return any_over


@entry(SIGHTINGS, array(float, 2), array(float), array(np.int64), array(np.uint8, 2), float, float)
def describe(
    sightings: Records,
    boxes: Floats,
    scores: Floats,
    kinds: Integers,
    colours: NDArray[np.uint8],
    weak: float,
    confident: float,
) -> None:
    """Fills `sightings` from detections with centred boxes."""
    for row, sighting in enumerate(sightings):
        sighting.kind, sighting.score = kinds[row], scores[row]
        if sighting.score >= confident:
            share = (sighting.score - confident) / max(1 - confident, 1e-9)
            sighting.trust = min(1.0, CONFIDENT + (1 - CONFIDENT) * share)
        else:
            sighting.trust = max(0.0, CONFIDENT * (sighting.score - weak) / max(confident - weak, 1e-9))
        for axis in range(4):
            sighting.box[axis] = boxes[row, axis]
        for index in range(colours.shape[1]):
            sighting.colours[index] = colours[row, index]
        kalman.set_noise(sighting)


@entry(TRACKS, CAMERAS, SIGHTINGS)
def weigh(tracks: Records, camera: Records, sightings: Records) -> Floats:
    correct_shift(camera[0], tracks, sightings)
    return weigh_pairs(tracks, sightings)


@entry(
    TRACKS, SIGHTINGS, array(float, 2), array(np.int32), TRACKS, array(bool, changed=True), float, float, bool
)
def correct(
    tracks: Records,
    sightings: Records,
    gains: Floats,
    partners: NDArray[np.int32],
    room: Records,
    proven: NDArray[np.bool_],
    certain: float,
    aspect: float,
    bounded: bool,
) -> int:
    """Writes the old tracks and then the newborn into `room`, which is zeros, and returns their number.

    `partners` is the assignment of `gains`. `proven` is set for candidates that have earned an ID.
    """
    claimed, count = np.zeros(len(sightings), np.bool_), len(tracks)
    for row in range(count):
        room[row] = tracks[row]
        track, partner = room[row], partners[row]
        if not gains[row, partner]:
            lifecycle.miss(track)
        else:
            lifecycle.match(track, sightings, partner)
            if bounded:
                edges.note_cut(track, sightings[partner], aspect)
            claimed[partner] = True
            proven[row] = track.id == CANDIDATE and sightings[partner].trust >= CONFIDENT
    for column, sighting in enumerate(sightings):
        if not claimed[column] and sighting.trust >= CONFIDENT:
            proven[count] = sighting.score >= certain and lifecycle.stands_apart(sighting, room[:count])
            lifecycle.begin(room[count], sighting, aspect)
            if bounded:
                edges.note_cut(room[count], sighting, aspect)
            count += 1
    for track in room[:count]:
        if track.lost:
            lifecycle.note_cover(track, room[:count])
    return count


@entry(TRACKS, bool)
def retire(tracks: Records, everything: bool) -> tuple[Integers, int]:
    """Moves the tracks that go on to the front. Returns the others' (ID, kind), and how many go on."""
    ended, kept, count = np.empty((len(tracks), 2), np.int64), 0, 0
    for track in tracks:
        if not (everything or lifecycle.is_over(track, len(tracks))):
            tracks[kept] = track
            kept += 1
        elif track.id != CANDIDATE:
            ended[count, 0], ended[count, 1] = track.id, track.kind
            count += 1
    return ended[:count], kept


@entry(TRACKS, bool)
def shown(tracks: Records, bounded: bool) -> tuple[Integers, Integers, Floats, Floats]:
    """The IDs, kinds, scores and centred boxes of what is in view."""
    most, count = len(tracks), 0
    ids, kinds = np.empty(most, np.int64), np.empty(most, np.int64)
    scores, boxes = np.empty(most), np.empty((most, 4))
    for track in tracks:
        if lifecycle.is_shown(track, bounded):
            ids[count], kinds[count], scores[count] = track.id, track.kind, track.score
            for axis in range(4):
                boxes[count, axis] = track.box[axis]
            count += 1
    return ids[:count], kinds[:count], scores[:count], boxes[:count]
