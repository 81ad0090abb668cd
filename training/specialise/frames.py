"""Gathers frames from all over the footage, and puts the most varied first."""

import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Pixels, scale
from tracklane.engines.files import write_atomically
from tracklane.engines.manifest import Size
from tracklane.pipeline.video.frames import Frame
from tracklane.training import footage
from tracklane.training.progress import progress
from tracklane.training.specialise.workplace import Workplace

MAX_GATHERED = 2000
_READING_SHARE, _WATCHING_SHARE = 0.1, 0.3
"""Of all the time, for files and for a live camera."""
_LONGEST_SIDE, _JPEG_QUALITY = 1280, 92
_THUMBNAIL = Size(54, 96)
_CHANGE = 10
"""Grey levels. A frame that differs by no more anywhere in its thumbnail shows nothing new."""
_SAVE_SECONDS = 2.0


def gather(source: str, live: bool, place: Workplace, seconds: float) -> list[Path]:
    """Returns their files in the order of time. `seconds` is the time for the whole run."""
    folder = place.work / "frames"
    if not place.state.gathered:
        if live:
            watched = footage.watch(
                source, seconds * _WATCHING_SHARE - place.seconds, seconds * _WATCHING_SHARE / MAX_GATHERED
            )
            _store(progress(watched, "Watching"), folder, place)
        else:
            shutil.rmtree(folder, ignore_errors=True)
            _store(
                progress(footage.spread(source, MAX_GATHERED, seconds * _READING_SHARE), "Reading"),
                folder,
                place,
            )
        place.state.gathered = True
        place.save()
    return sorted(folder.glob("*.jpg"))


def most_varied_first(files: list[Path]) -> Iterator[Path]:
    """Each is the one least like all before it, so wherever labelling stops, it has a wide choice."""
    small = (cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_8) for file in files)
    rows = np.array([scale(np.asarray(each), _THUMBNAIL).ravel() for each in small], np.float32)
    rows -= rows.mean(axis=0)
    lengths = (rows**2).sum(axis=1)
    nearest = np.full(len(files), np.inf)
    for _ in files:
        yield files[chosen := int(nearest.argmax())]
        nearest = np.minimum(nearest, lengths + lengths[chosen] - 2 * (rows @ rows[chosen]))
        nearest[chosen] = -np.inf


def _store(frames: Iterable[Frame], folder: Path, place: Workplace) -> None:
    scaler, number, saved = VideoReformatter(), len([*folder.glob("*.jpg")]), time.monotonic()
    last: Pixels | None = None
    for frame in frames:
        factor = min(1, _LONGEST_SIDE / max(frame.size))
        pixels = frame.scaled(scaler, Size(*(max(8, round(side * factor)) for side in frame.size)), "bgr24")
        thumbnail = scale(pixels, _THUMBNAIL)
        if last is None or cv2.absdiff(thumbnail, last).max() > _CHANGE:
            jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
            write_atomically(folder / f"{number:06}.jpg", jpeg.tobytes())
            last, number = thumbnail, number + 1
        if time.monotonic() - saved > _SAVE_SECONDS:
            place.save()
            saved = time.monotonic()
