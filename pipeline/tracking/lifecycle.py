"""How a track is born, kept, shown and ended."""

from tracklane.pipeline.tracking import kalman
from tracklane.pipeline.tracking.following import SETTLED_SECONDS, end_detour, took_detour
from tracklane.pipeline.tracking.jit import inner
from tracklane.pipeline.tracking.records import CANDIDATE, CONFIDENT, Record, Records, overlap, shared_area

_COLOUR_RATE = 0.2
_DUPLICATE_OVERLAP = 0.3
"""A new detection that overlaps a track this much may be a part of it, and must be seen twice."""
_LOST_SECONDS = 3.0
"""How long a hidden object may take to come back under its ID, beyond the time that it had stood still."""
_BLIND_SECONDS = 30.0
"""How long objects are followed by motion alone, should the detector stop."""
_MAX_TRACKS = 2000
"""With more, lost ones are not waited for. That bounds the cost of matching."""
# A track with so many matches that is lost under so much of another is still shown for a moment.
_ESTABLISHED_MATCHES, _COVERED_SHARE, _COVERED_SECONDS = 4, 0.4, 0.5
_GONE = 0.4
"""How many box sizes beyond the edge its centre is when an object has left."""


@inner
def begin(track: Record, sighting: Record, aspect: float) -> None:
    """`track` is all zeros."""
    track.kind, track.score, track.matches = sighting.kind, sighting.score, 1
    for axis in range(4):
        track.first_box[axis] = sighting.box[axis]
    _blend_colours(track, sighting, 1.0)
    kalman.start(track, sighting, aspect)


@inner
def stands_apart(sighting: Record, tracks: Records) -> bool:
    for track in tracks:
        if (
            not track.lost
            and track.kind == sighting.kind
            and overlap(track.box, sighting.box) > _DUPLICATE_OVERLAP
        ):
            return False
    return True


@inner
def match(track: Record, sightings: Records, partner: int) -> None:
    sighting, crowding = sightings[partner], 0.0
    for index, other in enumerate(sightings):
        if index != partner and other.trust >= CONFIDENT:
            crowding = max(crowding, overlap(sighting.box, other.box))
    end_detour(track, took_detour(track, sighting.box))
    kalman.correct(track, sighting, crowding)
    _blend_colours(track, sighting, _COLOUR_RATE * sighting.trust)
    track.score, track.lost = sighting.score, False
    track.unseen = track.missed = 0
    track.matches += 1


@inner
def miss(track: Record) -> None:
    track.lost = True
    end_detour(track, False)


@inner
def note_cover(track: Record, tracks: Records) -> None:
    track.covered = False
    for other in tracks:
        if (
            not other.lost
            and shared_area(track.box, other.box) > _COVERED_SHARE * track.box[2] * track.box[3]
        ):
            track.covered = True


@inner
def is_over(track: Record, track_count: int) -> bool:
    if not track.lost:
        return bool(track.unseen > _BLIND_SECONDS)
    patience = _LOST_SECONDS + (track.settled if track.settled >= SETTLED_SECONDS else 0.0)
    return bool(track.id == CANDIDATE or track.missed > patience or track_count > _MAX_TRACKS)


@inner
def is_shown(track: Record, bounded: bool) -> bool:
    """`bounded`: boxes are fractions of a picture. An object that is lost at its side has left."""
    x, y, width, height = track.box
    if bounded and (abs(x - 0.5) > 0.5 + _GONE * width or abs(y - 0.5) > 0.5 + _GONE * height):
        return False
    if not track.lost:
        return True
    if bounded and not width / 2 < x < 1 - width / 2:
        return False
    return bool(track.covered and track.matches >= _ESTABLISHED_MATCHES and track.missed < _COVERED_SECONDS)


@inner
def _blend_colours(track: Record, sighting: Record, rate: float) -> None:
    for index in range(len(track.colours)):
        track.colours[index] = (1 - rate) * track.colours[index] + rate * sighting.colours[index] + 0.5
