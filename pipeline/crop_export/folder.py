"""The folder that `tracklane crops` fills: it takes crops as they come, and groups them at the end."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tracklane.engines.appearance import Vector, unit
from tracklane.engines.detector import Pixels
from tracklane.engines.errors import UserError
from tracklane.pipeline.crop_export.grouping import group_by_likeness
from tracklane.pipeline.in_process.crops import TrackCrop

_UNGROUPED = "ungrouped"
"""The folder in which crops wait, so that memory holds no pixels and a kill loses none."""
_JPEG_QUALITY = 95
_MAX_NAME_LENGTH = 40

Describe = Callable[[Pixels], Vector]
"""Returns a vector of unit length for an RGB crop."""


class _Saved(NamedTuple):
    """A crop that is on disk."""

    quality: float
    path: Path
    label: str
    vector: Vector


class Totals(NamedTuple):
    """What a finished export holds."""

    crops: int
    tracks: int
    groups: int


class CropFolder:
    """Keeps the best `per_track` crops of each of a camera's first `max_tracks` tracks."""

    def __init__(self, out: Path, camera: str, describe: Describe, per_track: int, max_tracks: int) -> None:
        if out.exists() and any(not each.name.startswith(".") for each in out.iterdir()):
            raise UserError(f"{out} is not empty. Give another --out.")
        self._out = out
        self._camera = _safe_name(camera)
        self._describe = describe
        self._per_track = per_track
        self._max_tracks = max_tracks
        self._tracks: dict[int, list[_Saved]] = {}
        """By ID, each track's crops, the best first."""
        self._stems: dict[int, str] = {}

    @property
    def is_full(self) -> bool:
        """Whether it takes no new track."""
        return len(self._tracks) >= self._max_tracks

    def add(self, crop: TrackCrop) -> None:
        """Saves a crop if it is among its track's best, and deletes the one that it beats."""
        kept = self._tracks.get(crop.id, [])
        if self.is_full and not kept:
            return
        # With the time, the names of several exports do not clash when they are sorted into the same folders.
        stem = f"{self._camera}_{datetime.fromtimestamp(crop.time):%Y%m%d-%H%M%S}_track{crop.id}"
        path = self._out / _UNGROUPED / f"{self._stems.setdefault(crop.id, stem)}_frame{crop.frame}.jpg"
        if path.exists() or (len(kept) == self._per_track and crop.quality <= kept[-1].quality):
            return
        saved = _Saved(crop.quality, path, _safe_name(crop.label), self._describe(crop.pixels))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_jpeg(crop.pixels))
        ranked = sorted([*kept, saved], key=lambda each: -each.quality)
        self._tracks[crop.id] = ranked[: self._per_track]
        for beaten in ranked[self._per_track :]:
            beaten.path.unlink(missing_ok=True)

    def group(self, groups_per_label: int | None = None) -> Totals:
        """Moves each track's crops to a folder of tracks that have its label, and that look like it.

        By default, a label's tracks make as many groups as each group has tracks.
        """
        by_label: defaultdict[str, list[list[_Saved]]] = defaultdict(list)
        for crops in self._tracks.values():
            by_label[crops[0].label.lower()].append(crops)
        folders = 0
        for label, tracks in by_label.items():
            vectors = unit(np.array([np.mean([each.vector for each in crops], axis=0) for crops in tracks]))
            groups = group_by_likeness(vectors, groups_per_label or round(math.sqrt(len(tracks))))
            for number, members in enumerate(groups, 1):
                paths = [each.path for member in members for each in tracks[member]]
                _move(paths, self._out / f"{label}-{number:02}")
            folders += len(groups)
        with contextlib.suppress(OSError):  # It stays if the user has put something there.
            (self._out / _UNGROUPED).rmdir()
        return Totals(sum(map(len, self._tracks.values())), len(self._tracks), folders)


def _move(paths: list[Path], folder: Path) -> None:
    """Moves files into a folder. The user may have begun sorting, so some may be gone, or there already."""
    folder.mkdir(exist_ok=True)
    for path in paths:
        if path.exists() and not (folder / path.name).exists():
            path.rename(folder / path.name)


def _jpeg(pixels: Pixels) -> bytes:
    image = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def _safe_name(text: str) -> str:
    """Returns text as part of a file name that any system accepts."""
    return "-".join(re.findall(r"\w+", text))[:_MAX_NAME_LENGTH] or "unnamed"
