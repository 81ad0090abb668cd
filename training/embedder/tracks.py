"""Collects crops from all along the tracks of a site's recordings."""

import contextlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from av.video.reformatter import VideoReformatter

from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Pixels
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.in_process.pipeline import TrackedFrame, track_camera
from tracklane.pipeline.processor.best_crops import qualities
from tracklane.pipeline.video.far.cutting import part_of
from tracklane.training.progress import progress

log = logging.getLogger(__name__)

MAX_TRACKS = 1000
_MAX_CROPS = 32
_MAX_SIDE = 96
"""Crops are kept no larger. With the two limits above, they take at most 900 MB."""
_MIN_SIDE = 8
_MIN_CROPS = 4
_FIRST_INTERVAL_SECONDS = 0.1
_LEAST_QUALITY = 0.4
"""A crop with less than this share of its track's median quality shows mostly something else."""


class Track(NamedTuple):
    """The crops of one object, in the order in which they were taken."""

    crops: list[Pixels]
    recording: int
    first: int
    last: int
    """The frames of the recording in which it was first and last seen."""


@dataclass
class _Sampler:
    """Takes evenly spaced crops of a track of unknown length, by dropping every other one when it is full."""

    first: int
    last: int = 0
    due: float = 0.0
    interval: float = _FIRST_INTERVAL_SECONDS
    taken: list[tuple[float, Pixels]] = field(default_factory=list)
    """Each crop with its quality."""

    def add(self, quality: float, crop: Pixels, pts: float) -> None:
        self.taken.append((quality, crop))
        if len(self.taken) > _MAX_CROPS:
            del self.taken[1::2]
            self.interval *= 2
        self.due = pts + self.interval

    def good_crops(self) -> list[Pixels]:
        if not self.taken:
            return []
        least = _LEAST_QUALITY * np.median([quality for quality, _ in self.taken])
        return [crop for quality, crop in self.taken if quality >= least]


def read_tracks(cameras: Sequence[Camera], detector: Bundle, backend: str, device: int | None) -> list[Track]:
    """Tracks each recording until it ends, or has given its share of `MAX_TRACKS`."""
    if live := [camera.name for camera in cameras if camera.live]:
        raise UserError(
            f"{live[0]} is a live camera. An embedder learns from recordings, so record it first."
        )
    tracks = []
    for number, camera in enumerate(cameras):
        with contextlib.closing(track_camera(camera, detector, backend, device)) as frames:
            shown = progress(frames, f"Tracking {camera.name}", camera.expected_frames)
            found = sample_tracks(shown, number, max(1, MAX_TRACKS // len(cameras)))
        log.info("%s: %d tracks.", camera.name, len(found))
        tracks += found
    return tracks


def sample_tracks(frames: Iterable[TrackedFrame], recording: int, limit: int = MAX_TRACKS) -> list[Track]:
    """Returns up to `limit` of one recording's tracks, without those that are too short to learn from."""
    samplers: dict[int, _Sampler] = {}
    for message, _events, get_frame in frames:
        objects = {each.id: each for each in message.objects if each.id is not None}
        if len(samplers.keys() | objects.keys()) > limit and samplers:
            break
        size = Size(message.height, message.width)
        sides = np.tile(size[::-1], 2)
        boxes = (np.array([each.box for each in objects.values()]).reshape(-1, 4) / sides).clip(0, 1)
        scores = np.array([each.score for each in objects.values()])
        for track, box, quality in zip(
            list(objects)[:limit], boxes, qualities(boxes, scores, size), strict=False
        ):
            sampler = samplers.setdefault(track, _Sampler(message.frame))
            sampler.last = message.frame
            if message.pts >= sampler.due and ((box[2:] - box[:2]) * sides[:2]).min() >= _MIN_SIDE:
                part = part_of(get_frame(), tuple(box))
                crop = part.scaled(VideoReformatter(), part.display_size_within(_MAX_SIDE), "rgb24")
                sampler.add(quality, crop.copy(), message.pts)  # A view could keep the whole frame alive.
    tracks = (Track(each.good_crops(), recording, each.first, each.last) for each in samplers.values())
    return [track for track in tracks if len(track.crops) >= _MIN_CROPS]
