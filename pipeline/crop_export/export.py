"""Tracks a camera until one of an export's limits is reached, and hands its best crops to the folder."""

import contextlib
import logging
import math
import time

from tracklane.engines.bundle import Bundle
from tracklane.pipeline.crop_export.folder import CropFolder
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.in_process.crops import best_crops

log = logging.getLogger(__name__)

LIVE_MINUTES = 10
"""For how long a live camera is watched, unless the user says."""
_LAST_TRACKS_SECONDS = 5.0
"""How long tracking goes on once the folder is full, since a track's first crop is seldom its best."""


def fill_folder(
    folder: CropFolder,
    camera: Camera,
    detector: Bundle,
    backend: str,
    device: int | None,
    minutes: float | None,
) -> None:
    """Adds crops until the source ends, `minutes` of it have been seen, or the folder is full."""
    seconds = 60 * (minutes or (LIVE_MINUTES if camera.live else math.inf))
    deadline = math.inf
    if camera.live:
        deadline = time.monotonic() + seconds  # A camera that is down sends no frames to tell the time by.
        log.info("Watching %s for up to %g minutes. Ctrl-C ends it sooner.", camera.name, seconds / 60)
    with contextlib.closing(best_crops(camera, detector, backend, device, deadline)) as frames:
        for frame, crops in frames:
            for crop in crops:
                folder.add(crop)
            if folder.is_full:
                seconds = min(seconds, frame.message.pts + _LAST_TRACKS_SECONDS)
            if frame.message.pts >= seconds:
                break
    if folder.is_full:
        log.info("Any later tracks were left out. --max-tracks takes more.")
