"""The camera's own motion: from the motion field, or without one from how all the detections shift."""

import math

from tracklane.pipeline.tracking.jit import inner
from tracklane.pipeline.tracking.records import Pair, Record, Records
from tracklane.pipeline.tracking.sampling import Cells, shift_of_picture

_TURNING_SECONDS = 0.85
"""How long an unmeasured camera is taken to go on turning."""
_MIN_WITNESSES = 3
"""The shift of fewer tracks is more likely their own."""
_MIN_SHAKE = 0.15
"""In typical box heights over a second."""
_SHAKE_SECONDS, _SHAKE_CAUTION = 0.55, 1.4
_FIRST_WIDENING, _NARROWING, _ROUNDS = 7.0, 0.2, 3
_UNMATCHED_WEIGHT = 0.06
_FARTHEST = 20.0
"""Squared standard deviations beyond which a pair has no say."""


@inner
def predict_shift(camera: Record, seconds: float, cells: Cells) -> Pair:
    if cells.size:
        camera.unmeasured = camera.velocity[0] = camera.velocity[1] = 0
        _, x, y = shift_of_picture(cells)
        return x, y
    camera.unmeasured += seconds
    for axis in range(2):
        camera.velocity[axis] *= math.exp(-seconds / _TURNING_SECONDS)
    return camera.velocity[0] * seconds, camera.velocity[1] * seconds


@inner
def correct_shift(camera: Record, tracks: Records, sightings: Records) -> None:
    """Moves all tracks by the one shift that best lays them on the sightings, before any is matched."""
    seconds, camera.unmeasured = camera.unmeasured, 0
    if not seconds:
        return
    witnesses, log_heights = 0, 0.0
    for track in tracks:
        if not track.lost:
            witnesses += 1
            log_heights += math.log(track.box[3])
    if witnesses < _MIN_WITNESSES:
        return
    least = (_MIN_SHAKE * math.exp(log_heights / witnesses)) ** 2
    prior = (camera.shake[0] + least) * seconds, (camera.shake[1] + least) * seconds
    shift, widening = (0.0, 0.0), _FIRST_WIDENING
    for _ in range(_ROUNDS):
        shift = _refine(tracks, sightings, shift, prior, widening)
        widening *= _NARROWING
    for axis in range(2):
        camera.velocity[axis] += shift[axis] / seconds
        surprise = _SHAKE_CAUTION * shift[axis] ** 2 / seconds - camera.shake[axis]
        camera.shake[axis] += min(1.0, seconds / _SHAKE_SECONDS) * surprise
        for track in tracks:
            track.box[axis] += shift[axis]


@inner
def _refine(
    tracks: Records,
    sightings: Records,
    shift: Pair,
    prior: Pair,
    widening: float,
) -> Pair:
    """One round of expectation-maximisation. Each track shares its vote among the sightings that fit it."""
    # Along x and y as a complex number's two parts: the sum of weighted errors, and of their weights.
    pull, weight = 0j, complex(1 / prior[0], 1 / prior[1])
    for track in tracks:
        if track.lost:
            continue
        its_pull, its_weight, votes = 0j, 0j, _UNMATCHED_WEIGHT
        for sighting in sightings:
            x, y = sighting.box[0] - track.box[0], sighting.box[1] - track.box[1]
            x_spread = track.variance[0] + sighting.variance[0]
            if (x - shift[0]) ** 2 > _FARTHEST * (x_spread + widening * prior[0]):
                continue
            distance = 0.0
            for axis in range(4):
                error, spread = sighting.box[axis] - track.box[axis], track.variance[axis]
                if axis < 2:
                    error, spread = error - shift[axis], spread + widening * prior[axis]
                distance += error**2 / (spread + sighting.variance[axis])
            if distance < _FARTHEST and sighting.kind == track.kind:
                vote = math.exp(-distance / 2) * sighting.trust
                x_weight, y_weight = vote / x_spread, vote / (track.variance[1] + sighting.variance[1])
                its_pull += complex(x_weight * x, y_weight * y)
                its_weight += complex(x_weight, y_weight)
                votes += vote
        pull += its_pull / votes
        weight += its_weight / votes
    return pull.real / weight.real, pull.imag / weight.imag
