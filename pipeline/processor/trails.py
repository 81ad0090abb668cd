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
        points = self._points.pop(track_id, None)
        return _path(track_id, _simplified(points)) if points else None

    def _sample(self, track_id: int) -> None:
        """Adds a track's newest place to its path."""
        frame, (left, top, right, bottom) = self._newest[track_id]
        y = (top + bottom) / 2 if self._centre else bottom
        points = self._points.setdefault(track_id, [])
        if points and frame.time <= points[-1].time:
            return
        points.append(PathPoint(frame.time, (left + right) / 2 / frame.size.width, y / frame.size.height))
        if len(points) > _MAX_POINTS:
            bulges = list(map(_bulge, points, points[1:], points[2:]))
            del points[1 + bulges.index(min(bulges))]
        self._packed.pop(track_id, None)


def _path(track_id: int, points: Sequence[PathPoint]) -> TrackPath:
    return TrackPath(track_id, points[0].time, points[-1].time, pack_path(points))


def _simplified(points: list[PathPoint]) -> list[PathPoint]:
    """Returns the points that keep a path within `_TOLERANCE`, by the Douglas-Peucker algorithm."""
    if len(points) <= 2:
        return points
    detours = [_detour(points[0], point, points[-1]) for point in points[1:-1]]
    if max(detours) < _TOLERANCE:
        return [points[0], points[-1]]
    split = 1 + detours.index(max(detours))
    return _simplified(points[: split + 1])[:-1] + _simplified(points[split:])


def _detour(before: PathPoint, point: PathPoint, after: PathPoint) -> float:
    """Returns how far a point is from where steady movement between two others would be at its time."""
    (start, x0, y0), (time, x, y), (end, x1, y1) = before, point, after
    share = (time - start) / (end - start or 1.0)
    return math.hypot(x0 + share * (x1 - x0) - x, y0 + share * (y1 - y0) - y)


def _bulge(before: PathPoint, point: PathPoint, after: PathPoint) -> float:
    """Returns the largest detour of a smooth curve through three points.

    The middle one's own detour is small whenever it is near an end, however much was left out beside it.
    """
    share = (point.time - before.time) / (after.time - before.time or 1.0)
    return _detour(before, point, after) / (4 * share * (1 - share) or 1.0)
