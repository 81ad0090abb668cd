"""Says why a live camera is offline, or detected too rarely for its results to be trusted."""

import math
import time

from tracklane.engines.errors import UserError
from tracklane.engines.zoo import FASTEST_MODEL
from tracklane.pipeline.domain.stage_messages import Offline
from tracklane.pipeline.video.errors import PasswordRefused, VideoError
from tracklane.pipeline.video.frames import Frame

DEGRADED_SECONDS = 3.0
"""A camera counts as degraded once its detection has been held up for this long.

After a slow inference request, it recovers only when one is answered in half this time (hysteresis).
"""
_SLOW_DETECTOR = (
    "the detector is too slow for this many cameras; "
    f"use a smaller model such as {FASTEST_MODEL}, set max_fps on some, or add inference workers"
)
_UNSERVED = "no inference worker has loaded its model yet"
_DAMAGED = "its pictures arrive damaged; check its network"


def offline_notice(error: UserError) -> Offline:
    """Returns the message that tells the tracker that a live camera has gone offline through `error`."""
    return Offline(
        str(error), lasting=isinstance(error, PasswordRefused), held_up=not isinstance(error, VideoError)
    )


class DegradationWatch:
    """Decides whether a live camera is degraded, which means that its frames are detected too rarely.

    It times three causes: damaged frames, a model that no worker serves, and a slow detector. One that lasts
    for more than `DEGRADED_SECONDS` is reported.
    """

    def __init__(self) -> None:
        self._requested = self._last_seen_unanswered = 0.0
        self._detector_is_slow = False
        self._unserved_since = self._damaged_since_pts = math.inf

    def note_model(self, served: bool) -> None:
        """Records whether an inference worker served the camera's model when a detection was due."""
        self._unserved_since = math.inf if served else min(self._unserved_since, time.monotonic())

    def note_request(self) -> None:
        """Starts timing an inference request that was made when no other was outstanding."""
        self._requested = self._last_seen_unanswered = time.monotonic()

    def note_progress(self, unanswered: bool) -> None:
        """Takes note of whether the outstanding request is still without a result."""
        if unanswered:
            self._last_seen_unanswered = time.monotonic()
        waited = self._last_seen_unanswered - self._requested
        if unanswered and waited > DEGRADED_SECONDS:
            self._detector_is_slow = True
        elif not unanswered and waited < DEGRADED_SECONDS / 2:
            self._detector_is_slow = False

    def reason(self, frame: Frame, overdue: bool) -> str:
        """Returns why the camera is degraded, or "" if it is not. Call it for every frame.

        `overdue` says that a detection is due, but that this frame has not been sent for one.
        """
        held_back = overdue and frame.decoded.damaged
        self._damaged_since_pts = min(self._damaged_since_pts, frame.pts) if held_back else math.inf
        if frame.pts - self._damaged_since_pts > DEGRADED_SECONDS:
            return _DAMAGED
        if time.monotonic() - self._unserved_since > DEGRADED_SECONDS:
            return _UNSERVED
        return _SLOW_DETECTOR if self._detector_is_slow else ""
