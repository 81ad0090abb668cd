"""Pseudo-labels frames with the teacher, using test-time augmentation.

Each frame is detected in two views (as it is, and enlarged or mirrored). Only what both show is an object.
"""

import contextlib
import itertools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from tracklane.engines.comparison import pair_up
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector, Pixels, read_picture, scale
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training.datasets.images import Annotation, LabelledImage
from tracklane.training.progress import fraction_bar
from tracklane.training.specialise.frames import most_varied_first
from tracklane.training.specialise.run_directory import RunDirectory

MAX_LABELLED = 1000
_SECOND_VIEW_SCALE = 1.4
_FRAMES_PER_LANE = 4
"""The frames that each of the teacher's inference threads labels between two checks of the deadline."""


class _JournalEntry(NamedTuple):
    """One line of the journal, which keeps a frame's labels for a run that resumes."""

    file_name: str
    size: Size
    annotations: list[Annotation]


def label_frames(
    teacher: Detector, classes: Sequence[str], files: list[Path], directory: RunDirectory, deadline: float
) -> list[LabelledImage]:
    """Labels the most varied frames that there is time for, and returns them in the order of `files`.

    `deadline` is in seconds since the run began. Some frames are labelled even if it has passed.
    """

    def label_file(file: Path) -> _JournalEntry:
        picture = read_picture(file)
        return _JournalEntry(file.name, Size(*picture.shape[:2]), label_picture(teacher, picture, classes))

    journal_path = directory.work / "labels.jsonl"
    done = _read_journal(journal_path)
    chosen = itertools.islice(most_varied_first(files), MAX_LABELLED)
    waiting = (file for file in chosen if file.name not in done)
    lanes = teacher.runner.lanes
    with (
        journal_path.open("ab", buffering=0) as journal,
        ThreadPoolExecutor(lanes) as pool,
        fraction_bar("Labelling") as show,
    ):
        while directory.seconds < deadline or not done:
            chunk = list(itertools.islice(waiting, _FRAMES_PER_LANE * lanes))
            if not chunk:
                break
            for entry in pool.map(label_file, chunk):
                journal.write(b"\n" + msgspec.json.encode(entry))  # The last line may have been cut short.
                done[entry.file_name] = entry
            directory.save()
            show(max(directory.seconds / deadline, len(done) / len(files)), f"{len(done)} frames")
    return [
        LabelledImage(file, done[file.name].size, done[file.name].annotations)
        for file in files
        if file.name in done
    ]


def label_picture(teacher: Detector, picture: Pixels, classes: Sequence[str]) -> list[Annotation]:
    """Returns the teacher's labels for an RGB picture, with boxes in its pixels. No `classes` means all.

    What the teacher is unsure of is marked as a crowd, which training takes for neither object nor
    background. That is whatever both views show weakly, or only one shows confidently.
    """
    first = teacher.detect_image(picture).only(classes)
    second = _detect_in_second_view(teacher, picture).only(classes)
    first_rows, second_rows = pair_up(first, second)
    both = Detections.of(
        (first.boxes[first_rows] + second.boxes[second_rows]) / 2,
        (first.scores[first_rows] + second.scores[second_rows]) / 2,
        first.labels[first_rows],
    )
    confident, size = teacher.manifest.thresholds.confident, Size(*picture.shape[:2])
    labels = annotations_of(both[both.scores >= confident], size, crowd=False)
    labels += annotations_of(both[both.scores < confident], size, crowd=True)
    for view, paired_rows in ((first, first_rows), (second, second_rows)):
        unpaired = view[np.delete(np.arange(len(view)), paired_rows)]
        labels += annotations_of(unpaired[unpaired.scores >= confident], size, crowd=True)
    return labels


def annotations_of(found: Detections, size: Size, crowd: bool) -> list[Annotation]:
    """Returns detections as labels, in the pixels of a picture of `size`."""
    boxes = (found.boxes * np.tile(size[::-1], 2)).round(1)
    return [
        Annotation(label, tuple(box), crowd=crowd)
        for label, box in zip(found.labels.tolist(), boxes.tolist(), strict=True)
    ]


def _read_journal(path: Path) -> dict[str, _JournalEntry]:
    """Returns the frames that are labelled already, by file name."""
    entries = {}
    if path.exists():
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(msgspec.DecodeError):  # A kill may have cut it short.
                entry = msgspec.json.decode(line, type=_JournalEntry)
                entries[entry.file_name] = entry
    return entries


def _detect_in_second_view(teacher: Detector, picture: Pixels) -> Detections:
    """Detects at a larger input size, or in the mirrored picture if the graph takes no larger input."""
    spec, picture_size = teacher.manifest.input, Size(*picture.shape[:2])
    step = math.lcm(spec.step or 1, 32)
    larger = Size(*(step * round(side * _SECOND_VIEW_SCALE / step) for side in spec.place(picture_size).size))
    try:
        size, content = spec.with_size(larger).place(picture_size)
    except UserError:
        mirrored = teacher.detect_image(picture[:, ::-1])
        left, top, right, bottom = mirrored.boxes.T
        boxes = np.column_stack([1 - right, top, 1 - left, bottom])
        return Detections.of(boxes, mirrored.scores, mirrored.labels)
    return teacher.detect([scale(picture, content)], size)[0]
