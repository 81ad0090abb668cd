"""Gives objects a position on the ground and a speed, from a camera's ground calibration."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.ground import Ground
from tracklane.pipeline.domain.messages import TrackedObject

_HORIZON = 0.02
"""Below this `w` of the homography, a point is on the horizon: 50 times as far as the calibrated ground."""
_EDGE_MARGIN = 0.01
"""A box within this fraction of the picture from its edge may be cut off."""
_JITTER = 0.03
"""The standard deviation of an anchor, as a share of its box's width or height."""
_JITTER_SECONDS = 0.3
"""For how long an anchor's error lasts, so that detecting more often than this measures no better."""
_ACCELERATION = 0.14
"""The standard deviation of a velocity's change in one second, in widths of the object a second."""
_MAX_UNMEASURED_SECONDS = 0.6
"""A box that is followed by motion alone drifts, so it is measured only after this long with no detection."""
_INITIAL_SPEED_SIGMA = 100.0
_MIN_SECONDS, _PRECISE_SHARE = 0.55, 0.05
"""A track has a speed after so long, or as soon as that speed's standard deviation is this share of it."""
_HOLD_SECONDS = 2.0
"""For how long events keep the last speed of an object that the picture's edge has begun to cut off."""


class _Place(NamedTuple):
    """Where a box stands on the ground, the variance of that, and the box's width there. All is in metres."""

    x: float
    y: float
    variance: float
    width: float


class GroundTrack(Struct, array_like=True):
    """A constant-velocity Kalman filter of one track's place on the ground, in metres and seconds.

    Both axes have the same noise, so they share one covariance.
    """

    first_measured: float
    last_measured: float
    last_seen: float
    x: float
    y: float
    variance: float
    velocity_x: float = 0.0
    velocity_y: float = 0.0
    covariance: float = 0.0
    velocity_variance: float = _INITIAL_SPEED_SIGMA**2

    @property
    def speed(self) -> float | None:
        speed = math.hypot(self.velocity_x, self.velocity_y)
        is_precise = self.velocity_variance < (_PRECISE_SHARE * speed) ** 2
        is_settled = self.last_measured - self.first_measured >= _MIN_SECONDS
        return round(speed, 2) if is_precise or is_settled else None

    def update(self, place: _Place, now: float) -> None:
        """Predicts the track at the time `now`, and corrects it by a measured position."""
        seconds = now - self.last_measured
        if seconds <= 0:
            return
        self.last_measured = now
        noise = (_ACCELERATION * place.width) ** 2
        self.x += self.velocity_x * seconds
        self.y += self.velocity_y * seconds
        spread = self.velocity_variance * seconds
        self.variance += seconds * (2 * self.covariance + spread + noise * seconds**2 / 3)
        self.covariance += spread + noise * seconds**2 / 2
        self.velocity_variance += noise * seconds

        total = self.variance + place.variance * max(_JITTER_SECONDS / seconds, 1)
        gain, velocity_gain = self.variance / total, self.covariance / total
        error_x, error_y = place.x - self.x, place.y - self.y
        self.x += gain * error_x
        self.y += gain * error_y
        self.velocity_x += velocity_gain * error_x
        self.velocity_y += velocity_gain * error_y
        self.velocity_variance -= velocity_gain * self.covariance
        self.covariance *= 1 - gain
        self.variance *= 1 - gain


class SpeedState(Struct):
    """What a `Speedometer` saves in a checkpoint. The tracks hold only for this calibration and anchor."""

    ground: Ground
    centre: bool
    tracks: dict[int, GroundTrack] = {}


class Speedometer:
    """Sets the `position` and `speed` of one camera's objects."""

    def __init__(self, ground: Ground, centre: bool, saved: SpeedState | None = None) -> None:
        """`centre` anchors boxes by their centres, and not by the middles of their bottom edges."""
        is_current = saved and (saved.ground, saved.centre) == (ground, centre)
        self.state = saved if saved and is_current else SpeedState(ground, centre)
        self._homography: list[list[float]] = ground.homography().tolist()

    def measure(self, objects: Iterable[TrackedObject], size: Size, pts: float, detected: bool) -> None:
        """Measures the objects of one frame, in place. Call it for every frame, in order.

        `detected` says whether detections have corrected the boxes in this frame.
        """
        tracks = self.state.tracks
        for each in objects:
            left, top, right, bottom = each.box
            left, right = left / size.width, right / size.width
            top, bottom = top / size.height, bottom / size.height
            track = tracks.get(each.id) if each.id is not None else None
            if track:
                track.last_seen = pts
            anchor = (left + right) / 2, (top + bottom) / 2 if self.state.centre else bottom
            if not (place := self._on_ground(*anchor, right - left, bottom - top)):
                continue
            each.position = [round(place.x, 2), round(place.y, 2)]
            # The anchor of a box that is cut off does not move with its object.
            if each.id is None or min(left, top, 1 - right, 1 - bottom) < _EDGE_MARGIN:
                continue
            if track:
                if detected or pts - track.last_measured > _MAX_UNMEASURED_SECONDS:
                    track.update(place, pts)
                each.speed = track.speed
            elif detected:
                tracks[each.id] = GroundTrack(pts, pts, pts, place.x, place.y, place.variance)

    def last_speed(self, track_id: int) -> float | None:
        """Returns a track's speed from when it was last seen, or from just before."""
        track = self.state.tracks.get(track_id)
        return track.speed if track and track.last_seen - track.last_measured <= _HOLD_SECONDS else None

    def end(self, track_id: int) -> None:
        """Forgets a track that has ended."""
        self.state.tracks.pop(track_id, None)

    def _on_ground(self, x: float, y: float, width: float, height: float) -> _Place | None:
        """Returns the place of a box of this anchor and size, or None beyond the horizon."""
        (a, b, c), (d, e, f), (g, h, i) = self._homography
        w = g * x + h * y + i
        if w < _HORIZON:
            return None
        ground_x, ground_y = (a * x + b * y + c) / w, (d * x + e * y + f) / w
        # The homography's derivatives carry the box's jitter to the ground, so far objects weigh less.
        across = math.hypot(a - g * ground_x, d - g * ground_y) * width / w
        along = math.hypot(b - h * ground_x, e - h * ground_y) * height / w
        return _Place(ground_x, ground_y, (across**2 + along**2) * _JITTER**2 + 1e-6, across)
