"""Gives the best crops of a camera's tracks: those that a second-stage model would be shown."""

import contextlib
import math
from collections.abc import Generator
from typing import NamedTuple

from msgspec.structs import replace

from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Pixels
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.crops import CropNote
from tracklane.pipeline.in_process.pipeline import TrackedFrame, track_camera


class TrackCrop(NamedTuple):
    """One of a track's best crops."""

    id: int
    label: str
    frame: int
    time: float
    quality: float
    pixels: Pixels
    """RGB."""


def best_crops(
    camera: Camera, bundle: Bundle, backend: str, device: int | None, deadline: float = math.inf
) -> Generator[tuple[TrackedFrame, list[TrackCrop]], None, None]:
    """Yields each tracked frame, with the crops that have been cut since the one before.

    A recording's crops come no later than their own frames. `deadline` is as for `track_camera`.
    """
    crops: list[TrackCrop] = []

    def collect(note: CropNote, pixels: Pixels) -> None:
        crops.append(TrackCrop(note.id.track, note.label, note.frame, note.time, note.quality, pixels))

    camera = replace(camera, options=replace(camera.options, attributes=None, search=True))
    with contextlib.closing(track_camera(camera, bundle, backend, device, collect, deadline)) as frames:
        for frame in frames:
            yield frame, crops.copy()
            crops.clear()
