"""Gathers frames from all over the footage as JPEG files, and orders them so that the most varied lead."""

import shutil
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
from tracklane.training.specialise.run_directory import RunDirectory

MAX_GATHERED = 2000
_READING_FRACTION = 0.1
"""The fraction of a run's time that reading a recording may take."""
_WATCHING_FRACTION = 0.3
"""The fraction of a run's time for which a live camera is watched."""
_MAX_SIDE = 1280
_JPEG_QUALITY = 92
_THUMBNAIL = Size(54, 96)
_MIN_CHANGE = 10
"""A frame is kept only if a thumbnail pixel differs from the last kept frame's by more than this (of 255)."""
_SAVE_INTERVAL_SECONDS = 2.0


def gather(source: str, live: bool, directory: RunDirectory, run_seconds: float) -> list[Path]:
    """Stores frames of the source, unless that is done already, and returns their files in order of time.

    `run_seconds` is the time for the whole run, of which this takes a part.
    """
    folder = directory.work / "frames"
    aspect = directory.state.key.aspect
    if not directory.state.gathered:
        if live:
            seconds = run_seconds * _WATCHING_FRACTION
            frames = footage.watch(source, seconds - directory.seconds, seconds / MAX_GATHERED, aspect)
        else:
            shutil.rmtree(folder, ignore_errors=True)  # Unlike a camera, a recording can be read again.
            frames = footage.sample(
                source, MAX_GATHERED, run_seconds * _READING_FRACTION, directory.clock, aspect
            )
        _store_changed(progress(frames, "Watching" if live else "Reading"), folder, directory)
        directory.state.gathered = True
        directory.save()
    return sorted(folder.glob("*.jpg"))


def most_varied_first(files: list[Path]) -> Iterator[Path]:
    """Yields image files by farthest-point sampling of their thumbnails.

    Each is the one least like all before it, so the labelled frames are diverse however early labelling
    stops.
    """
    reduced = (cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_8) for file in files)
    vectors = np.array([scale(np.asarray(each), _THUMBNAIL).ravel() for each in reduced], np.float32)
    vectors -= vectors.mean(axis=0)
    squared_norms = (vectors**2).sum(axis=1)
    distance_to_chosen = np.full(len(files), np.inf)
    for _ in files:
        chosen = int(distance_to_chosen.argmax())
        yield files[chosen]
        distances = squared_norms + squared_norms[chosen] - 2 * (vectors @ vectors[chosen])
        distance_to_chosen = np.minimum(distance_to_chosen, distances)
        distance_to_chosen[chosen] = -np.inf


def stored_pixels(frame: Frame, scaler: VideoReformatter) -> Pixels:
    """Returns a frame as BGR, at the size in which it is kept."""
    return frame.scaled(scaler, frame.display_size_within(_MAX_SIDE, 8), "bgr24")


def write_jpeg(path: Path, bgr: Pixels) -> None:
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    write_atomically(path, jpeg.tobytes())


def _store_changed(frames: Iterable[Frame], folder: Path, directory: RunDirectory) -> None:
    """Adds the frames that show something new to `folder`, numbered after those that are there."""
    scaler = VideoReformatter()
    number = len(list(folder.glob("*.jpg")))
    saved_at = directory.seconds
    last_thumbnail: Pixels | None = None
    for frame in frames:
        pixels = stored_pixels(frame, scaler)
        thumbnail = scale(pixels, _THUMBNAIL)
        if last_thumbnail is None or cv2.absdiff(thumbnail, last_thumbnail).max() > _MIN_CHANGE:
            write_jpeg(folder / f"{number:06}.jpg", pixels)
            last_thumbnail = thumbnail
            number += 1
        if directory.seconds - saved_at > _SAVE_INTERVAL_SECONDS:
            directory.save()
            saved_at = directory.seconds
