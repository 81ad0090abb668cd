"""Labels footage with the `motion` model, which must see the frames in order, and so labels as it reads."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from av.video.reformatter import VideoReformatter

from tracklane.engines.detections import Detections
from tracklane.engines.detector import scale
from tracklane.engines.manifest import Manifest, Size
from tracklane.engines.motion.detector import TRAVELLED_SCORE, MotionDetector
from tracklane.pipeline.video.frames import Frame
from tracklane.training import footage
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.progress import progress
from tracklane.training.specialise.evaluation import Predictions, labels_as_predictions
from tracklane.training.specialise.frames import stored_pixels, write_jpeg
from tracklane.training.specialise.labelling import MAX_LABELLED, annotations_of
from tracklane.training.specialise.run_directory import RunDirectory

_WARM_UP_SECONDS = 2.0
"""Frames are not kept until the background has had this long to lose what stood in the first one."""
_MIN_INTERVAL_SECONDS = 0.07
_QUIET_FACTOR = 20
"""While no object moves, frames are kept this many times less often."""
_MIN_SHIFT = 0.005
"""A box has moved if a side has shifted by this fraction of the picture."""


def label_by_motion(
    teacher: Manifest, source: str, live: bool, directory: RunDirectory, seconds: float
) -> list[LabelledImage]:
    """Reads a source from its start for up to `seconds`, and returns labelled frames in order of time."""
    aspect = directory.state.key.aspect
    if live:
        frames = footage.watch(source, seconds, _MIN_INTERVAL_SECONDS, aspect)
    else:
        frames = footage.play(source, seconds, directory.clock, aspect)
    folder = directory.work / "frames"
    shutil.rmtree(folder, ignore_errors=True)  # A background cannot be taken up where a killed run left it.
    folder.mkdir(parents=True)
    labeller = _Labeller(teacher, folder)
    for frame in progress(frames, "Watching" if live else "Reading"):
        labeller.add(frame)
    return labeller.images


def predict_from_labels(teacher: Manifest, images: Sequence[LabelledImage]) -> Predictions:
    """Returns the held-out frames' labels as the teacher's predictions, with the time that it takes a frame.

    It cannot be asked again, since the frames between these are gone.
    """
    pictures = [scale(image.read(), teacher.input.place(image.size).content) for image in images]
    detector, began = MotionDetector(), time.perf_counter()
    for number, picture in enumerate(pictures):
        detector.detect(picture, number * _MIN_INTERVAL_SECONDS, teacher.labels[0])
    return labels_as_predictions(images)._replace(seconds=(time.perf_counter() - began) / len(images))


class _Labeller:
    """Finds what moves in consecutive frames, and keeps at most `MAX_LABELLED` of them, evenly spread."""

    def __init__(self, teacher: Manifest, folder: Path) -> None:
        self.images: list[LabelledImage] = []
        self._teacher, self._folder = teacher, folder
        self._detector, self._scaler = MotionDetector(), VideoReformatter()
        self._interval = _MIN_INTERVAL_SECONDS
        self._next_pts = self._kept_pts = -np.inf
        self._kept_boxes = np.zeros((0, 4))
        self._written = 0

    def add(self, frame: Frame) -> None:
        if frame.pts < self._next_pts or frame.decoded.damaged:
            return
        content = self._teacher.input.place(frame.display_size).content
        picture = frame.scaled(self._scaler, content, "rgb24")
        found = self._detector.detect(picture, frame.pts, self._teacher.labels[0])
        self._next_pts = min(self._detector.deadline, frame.pts + self._interval if len(found) else np.inf)
        has_moved = found.boxes.shape != self._kept_boxes.shape or (
            np.abs(found.boxes - self._kept_boxes).max(initial=0) > _MIN_SHIFT
        )
        interval = self._interval * (1 if has_moved else _QUIET_FACTOR)
        if frame.pts >= max(self._kept_pts + interval, _WARM_UP_SECONDS):
            self._keep(frame, found)

    def _keep(self, frame: Frame, found: Detections) -> None:
        """Stores a frame. Objects that have just appeared, or that touch others, are marked as unsure."""
        pixels, path = stored_pixels(frame, self._scaler), self._folder / f"{self._written:06}.jpg"
        write_jpeg(path, pixels)
        size, is_sure = Size(*pixels.shape[:2]), found.scores >= TRAVELLED_SCORE
        labels = annotations_of(found[is_sure], size, crowd=False)
        labels += annotations_of(found[~is_sure], size, crowd=True)
        self.images.append(LabelledImage(path, size, labels))
        self._kept_pts, self._kept_boxes, self._written = frame.pts, found.boxes, self._written + 1
        if len(self.images) > MAX_LABELLED:
            for image in self.images[1::2]:
                image.path.unlink()
            self.images, self._interval = self.images[::2], 2 * self._interval
