"""Follows where each of a camera's tracks goes, as a path of a few points."""

import math
from collections.abc import Sequence

from tracklane.pipeline.domain.journal import TrackPath
from tracklane.pipeline.domain.messages import TrackedObject
from tracklane.pipeline.domain.paths import PathPoint, pack_path, unpack_path
from tracklane.pipeline.domain.stage_messages import FrameMeta

_SAMPLE_SECONDS = 0.4
_MAX_POINTS = 12
_TOLERANCE = 0.02
"""A point is left out if the path without it is this near to it at its time, as a share of the picture."""


class Trails:
    """The path so far of each track that is under way."""

    def __init__(self, saved: Sequence[TrackPath], centre: bool) -> None:
        """`centre` anchors objects by their boxes' centres, and not by their feet."""
        self._centre = centre
        self._points = {each.id: unpack_path(each.points, each.start, each.end) for each in saved}
        self._packed = {each.id: each for each in saved}
        """The stored form of the paths that have not changed since it was made."""
        self._newest: dict[int, tuple[FrameMeta, list[float]]] = {}

    def save(self) -> list[TrackPath]:
        for track_id in self._points.keys() - self._packed.keys():
            self._packed[track_id] = _path(track_id, self._points[track_id])
        return list(self._packed.values())

    def add(self, objects: Sequence[TrackedObject], frame: FrameMeta) -> None:
        """Takes note of a frame's objects."""
        for each in objects:
            if each.id is not None:
                self._newest[each.id] = frame, each.box
                points = self._points.get(each.id)
                if not points or frame.time - points[-1].time >= _SAMPLE_SECONDS:
                    self._sample(each.id)

    def end(self, track_id: int) -> TrackPath | None:
        """Forgets a track, and returns its simplified path unless it was never in view."""
        if track_id in self._newest:
            self._sample(track_id)
            del self._newest[track_id]
        self._packed.pop(track_id, None)
        if not (points := self._points.pop(track_id, None)):
            return None
        while len(points) > 2 and (least := _least_needed(points))[0] < _TOLERANCE:
            del points[least[1]]
        return _path(track_id, points)

    def _sample(self, track_id: int) -> None:
        """Adds a track's newest place to its path."""
        frame, (left, top, right, bottom) = self._newest[track_id]
        y = (top + bottom) / 2 if self._centre else bottom
        points = self._points.setdefault(track_id, [])
        if points and frame.time <= points[-1].time:
            return
        points.append(PathPoint(frame.time, (left + right) / 2 / frame.size.width, y / frame.size.height))
        if len(points) > _MAX_POINTS:
            del points[_least_needed(points)[1]]
        self._packed.pop(track_id, None)


def _path(track_id: int, points: Sequence[PathPoint]) -> TrackPath:
    return TrackPath(track_id, points[0].time, points[-1].time, pack_path(points))


def _least_needed(points: Sequence[PathPoint]) -> tuple[float, int]:
    """Returns how far the path would move without its least needed inner point, and that one's index."""
    distances = []
    for (before, x0, y0), (time, x, y), (after, x1, y1) in zip(points, points[1:], points[2:], strict=False):
        share = (time - before) / (after - before or 1.0)
        distances.append(math.hypot(x0 + share * (x1 - x0) - x, y0 + share * (y1 - y0) - y))
    least = min(distances)
    return least, distances.index(least) + 1
