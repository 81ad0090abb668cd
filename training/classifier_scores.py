"""Measures a classifier on labelled pictures: its accuracy, each class's figures, and what it confuses."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tracklane.engines.detector import Pixels
from tracklane.training.datasets.class_folders import ClassPicture
from tracklane.training.progress import progress
from tracklane.training.scores import canonical_label

_BATCH = 16


class ClassFigures(Struct):
    """How well one class is recognised. Figures are from 0 to 1."""

    name: str
    images: int
    recall: float
    """The share of its pictures that got its label."""
    precision: float | None
    """The share of the pictures with its label that are its own. None if no picture got that label."""


class Confusion(Struct):
    """The number of one class's pictures that were taken for another."""

    actual: str
    predicted: str
    images: int


class ClassifierScores(Struct):
    """A classifier's scores on a set of pictures. Figures are from 0 to 1."""

    images: int
    accuracy: float
    balanced_accuracy: float
    """The mean of the classes' recalls, in which a rare class counts as much as a common one."""
    classes: list[ClassFigures]
    confusions: list[Confusion]
    """The commonest comes first."""


def score_classifier(
    classify: Callable[[list[Pixels]], NDArray[np.float32]],
    labels: Sequence[str],
    pictures: Sequence[ClassPicture],
) -> ClassifierScores:
    """Scores a function from RGB crops to their (N, labels) probabilities. Classes are matched by name."""
    batches = [pictures[start : start + _BATCH] for start in range(0, len(pictures), _BATCH)]
    best = (classify([each.read() for each in batch]).argmax(1) for batch in progress(batches, "Classifying"))
    spellings = {canonical_label(picture.label): picture.label for picture in pictures}
    actual = [spellings[canonical_label(picture.label)] for picture in pictures]
    predicted = [
        spellings.get(canonical_label(labels[n]), labels[n]) for n in itertools.chain.from_iterable(best)
    ]
    return _tally(actual, predicted)


def _tally(actual: list[str], predicted: list[str]) -> ClassifierScores:
    pairs, given = Counter(zip(actual, predicted, strict=True)), Counter(predicted)
    classes = [
        ClassFigures(
            name, count, pairs[name, name] / count, pairs[name, name] / given[name] if given[name] else None
        )
        for name, count in sorted(Counter(actual).items())
    ]
    return ClassifierScores(
        images=len(actual),
        accuracy=sum(pairs[row.name, row.name] for row in classes) / len(actual),
        balanced_accuracy=float(np.mean([row.recall for row in classes])),
        classes=classes,
        confusions=[
            Confusion(own, other, count) for (own, other), count in pairs.most_common() if own != other
        ],
    )
