"""Finds the objects that move before one fixed camera."""

import cv2
import numpy as np

from tracklane.engines.boxes import Floats
from tracklane.engines.colours import colour_signatures
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Pixels
from tracklane.engines.motion.background import Background
from tracklane.engines.motion.foreground import find_foreground
from tracklane.engines.motion.grouping import Blob, find_pieces, join_pieces
from tracklane.engines.motion.images import Bytes, Regions, dilate
from tracklane.engines.motion.memory import Memory, Sighting

TRAVELLED_SCORE = 0.9
"""The least score of an object that has travelled, and that has a blob of its own."""
MAX_STOP_SECONDS = 120.0
"""An object that has stood still for this long becomes a part of the background."""
_MAX_IDLE_SECONDS = 2.0
"""The same for something that has appeared without travelling, such as a patch of sun or a clock's digit."""
_SETTLED_SECONDS, _SETTLED_SHARE = 1.0, 0.9
"""A region that holds no object joins the background once this share of it has been still for this long."""
_LEAVING_SHARE = 0.25
_MAX_NEWCOMERS = 8
"""If more blobs than this appear at once, beyond the number that there were, they must travel to be shown."""

# The seconds between pictures: at most, while anything moves briskly, and after something has appeared.
_MAX_INTERVAL, _BRISK_INTERVAL, _NEWCOMER_INTERVAL = 1 / 3, 0.22, 1 / 15
_QUIET_SECONDS, _QUIET_INTERVAL = 3.0, 1.5
"""After this long without movement, pictures may be this far apart. The decoder notices a change itself."""
_YOUNG_SECONDS = 0.3
"""An object is looked at more often for this long, since its box grows fast as it enters."""
# The share of its own size that an object should move between pictures, and the most that it may.
_STRIDE, _MAX_STRIDE = 0.12, 0.6


class MotionDetector:
    """Learns one camera's background from its pictures, and reports what moves in front of it.

    The same pictures at the same times always give the same detections.
    """

    def __init__(self) -> None:
        self._background: Background | None = None
        self._time = self._last_movement = 0.0
        self._sightings: list[Sighting] = []

    @property
    def deadline(self) -> float:
        """The time by which the next picture should come, which is sooner for small and fast objects."""
        if self._time - self._last_movement > _QUIET_SECONDS:
            return self._time + _QUIET_INTERVAL
        intervals = sorted(min(_interval_for(each), _MAX_INTERVAL) for each in self._sightings)
        # Among many objects there is always a speck in a hurry, so the lower quartile sets the pace.
        return self._time + (intervals[len(intervals) // 4] if intervals else _MAX_INTERVAL)

    def detect(self, picture: Pixels, time: float, label: str) -> Detections:
        """Returns the objects in the camera's next RGB picture, which was taken at `time`, in seconds."""
        planes = np.array(cv2.split(cv2.GaussianBlur(picture, (3, 3), 0)), np.uint8)
        # A live stream that is opened again counts its time from 0.
        seconds = time - self._time if time > self._time else _MAX_INTERVAL
        self._time = time
        if self._background is None or self._background.shape != planes.shape:
            self._background, self._sightings = Background(planes), []
            return Detections.of()
        known = len(self._sightings)
        self._sightings = self._find_objects(self._background, planes, seconds)
        if any(not each.rested for each in self._sightings):
            self._last_movement = time
        is_flood = sum(each.is_new for each in self._sightings) > known + _MAX_NEWCOMERS
        # A newcomer is shown once, so that the tracker can confirm it as soon as it is seen to travel.
        shown = [each for each in self._sightings if each.travelled or (each.is_new and not is_flood)]
        boxes = np.array([each.box for each in shown]).reshape(-1, 4) / np.tile(picture.shape[1::-1], 2)
        colours = colour_signatures(picture, boxes).tobytes()
        scores = [_score(each, box) for each, box in zip(shown, boxes, strict=True)]
        return Detections.of(boxes, scores, [label] * len(shown), colours)

    def _find_objects(self, background: Background, planes: Bytes, seconds: float) -> list[Sighting]:
        """Returns the objects in a picture, and has the background learn the rest of it."""
        comparison = background.compare(planes, seconds)
        if not comparison.changed.any():
            background.learn(planes, seconds, covered=comparison.changed, stale=comparison.changed)
            return []
        foreground = find_foreground(comparison)
        regions = Regions(foreground.covered)
        memory = Memory(self._sightings, seconds)
        pieces = find_pieces(foreground.solid, regions)
        blobs = join_pieces(pieces, memory.recognise(_boxes_of(pieces)))
        objects_by_blob = memory.follow(_boxes_of(blobs), foreground.solid)

        # The parts of an object that look like the background must not be learned either.
        hulls = np.zeros(planes.shape[1:], bool)
        for blob, objects in zip(blobs, objects_by_blob, strict=True):
            if not all(map(_has_become_background, objects)):
                cv2.fillConvexPoly(hulls.view(np.uint8), blob.hull.astype(np.int32), 1)
        occupied = regions.total(hulls) > 0
        settled = regions.mean(comparison.still_seconds > _SETTLED_SECONDS) > _SETTLED_SHARE
        covered = dilate(regions.mask(occupied) | hulls, 2)
        background.learn(
            planes, seconds, covered, stale=foreground.ghosts | regions.mask(settled & ~occupied)
        )
        return [sighting for objects in objects_by_blob for sighting in objects]


def _boxes_of(blobs: list[Blob]) -> Floats:
    return np.array([blob.box for blob in blobs]).reshape(-1, 4)


def _has_become_background(sighting: Sighting) -> bool:
    return sighting.rested >= (MAX_STOP_SECONDS if sighting.travelled else _MAX_IDLE_SECONDS)


def _interval_for(sighting: Sighting) -> float:
    """Returns the seconds after which an object should be looked at again."""
    if sighting.is_new:
        return _NEWCOMER_INTERVAL
    is_young = sighting.alone < _YOUNG_SECONDS and not (sighting.rested or sighting.beside_larger)
    sizes_a_second = np.abs(sighting.velocity) / (sighting.box[2:] - sighting.box[:2])
    seconds_a_size = 1 / max(float(sizes_a_second.max()), 1e-6)
    usual = 2 * _NEWCOMER_INTERVAL if is_young else max(_STRIDE * seconds_a_size, _BRISK_INTERVAL)
    return min(usual, _MAX_STRIDE * seconds_a_size)


def _score(sighting: Sighting, box: Floats) -> float:
    """Returns a score on the scale of the model's thresholds: 0.5 can start a track, and 0.95 is certain."""
    if sighting.beside_larger and not sighting.is_established:  # It may be a part of its neighbour.
        return 0.3
    if _is_leaving(sighting.velocity, box):  # Its last sliver must not be taken for another object.
        return 0.3
    if sighting.merged or not sighting.travelled:
        return 0.6
    return 0.97 if sighting.is_established else TRAVELLED_SCORE


def _is_leaving(velocity: Floats, box: Floats) -> bool:
    """Returns whether a box, in fractions of the picture, is going out by an edge, and is mostly gone."""
    axis = int(np.abs(velocity).argmax())
    start, end = box[axis], box[2 + axis]
    is_at_start, is_at_end = start <= 0 and end < _LEAVING_SHARE, end >= 1 and start > 1 - _LEAVING_SHARE
    return bool((is_at_start and velocity[axis] < 0) or (is_at_end and velocity[axis] > 0))
