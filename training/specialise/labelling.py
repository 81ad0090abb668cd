"""The teacher labels frames. It looks twice, and only what both looks show is taught."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np

from tracklane.engines.comparison import pair_up
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector, Pixels, read_picture, scale
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training.datasets.images import Annotation, LabelledImage
from tracklane.training.progress import share_bar
from tracklane.training.specialise.frames import most_varied_first
from tracklane.training.specialise.workplace import Workplace

MAX_LABELLED = 1000
_ENLARGEMENT = 1.4


def label_frames(
    teacher: Detector, classes: Sequence[str], files: list[Path], place: Workplace, until: float
) -> list[LabelledImage]:
    """As many as there is time for `until` that second of the run, in the order of `files`."""
    journal, done = place.work / "labels.jsonl", {}
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        with contextlib.suppress(msgspec.DecodeError):  # A kill may have cut it short.
            name, size, annotations = msgspec.json.decode(line, type=tuple[str, Size, list[Annotation]])
            done[name] = size, annotations

    def label_file(file: Path) -> tuple[str, Size, list[Annotation]]:
        picture = read_picture(file)
        return file.name, Size(*picture.shape[:2]), label(teacher, picture, classes)

    waiting = (
        file for file in itertools.islice(most_varied_first(files), MAX_LABELLED) if file.name not in done
    )
    lanes = teacher.runner.lanes
    with (
        journal.open("ab", buffering=0) as log,
        ThreadPoolExecutor(lanes) as pool,
        share_bar("Labelling", True) as show,
    ):
        while (place.seconds < until or not done) and (some := list(itertools.islice(waiting, 4 * lanes))):
            for name, size, annotations in pool.map(label_file, some):
                log.write(b"\n" + msgspec.json.encode((name, size, annotations)))
                done[name] = size, annotations
            place.save()
            show(max(place.seconds / until, len(done) / len(files)), f"{len(done)} frames")
    return [LabelledImage(file, *done[file.name]) for file in files if file.name in done]


def label(teacher: Detector, picture: Pixels, classes: Sequence[str]) -> list[Annotation]:
    """What it is unsure of is marked as a crowd, which training takes for neither object nor background."""
    first, second = teacher.detect_image(picture).only(classes), _look_again(teacher, picture).only(classes)
    ones, others = pair_up(first, second)
    both = Detections.of(
        (first.boxes[ones] + second.boxes[others]) / 2,
        (first.scores[ones] + second.scores[others]) / 2,
        first.labels[ones],
    )
    confident, unit = teacher.manifest.thresholds.confident, np.tile(picture.shape[1::-1], 2)
    alone = [
        found[np.delete(np.arange(len(found)), paired)] for found, paired in ((first, ones), (second, others))
    ]
    groups = [(both[both.scores >= confident], False), (both[both.scores < confident], True)]
    groups += [(found[found.scores >= confident], True) for found in alone]
    return [
        Annotation(name, tuple(box), unsure)
        for found, unsure in groups
        for name, box in zip(found.labels.tolist(), (found.boxes * unit).round(1).tolist(), strict=True)
    ]


def _look_again(teacher: Detector, picture: Pixels) -> Detections:
    """Larger, or in a mirror if its graph takes no larger input."""
    spec, shape = teacher.manifest.input, Size(*picture.shape[:2])
    step = math.lcm(spec.step or 1, 32)
    larger = Size(*(step * round(side * _ENLARGEMENT / step) for side in spec.place(shape).size))
    try:
        size, content = spec.with_size(larger).place(shape)
    except UserError:
        found = teacher.detect_image(picture[:, ::-1])
        return Detections.of(
            found.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0), found.scores, found.labels
        )
    return teacher.detect([scale(picture, content)], size)[0]
