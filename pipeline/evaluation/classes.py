"""Works out which of a model's classes a set of labels is about, where the labels do not say."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.evaluation.ground_truth import GroundTruth
from tracklane.pipeline.evaluation.metrics import lie_on_labels

_MIN_LABELLED_SHARE = 1 / 3
"""The share of a class's boxes that must lie on labels. It is low, since far objects often go unlabelled."""


def labelled_classes(truth: GroundTruth, tracks: Floats, classes: NDArray[np.str_]) -> set[str]:
    """Returns the classes whose tracks lie on the labels. `classes` has one for each row of `tracks`."""
    on_labels = Counter(classes[lie_on_labels(truth, tracks)].tolist())
    in_all = Counter(classes.tolist())
    chosen = {name for name, count in on_labels.items() if count >= _MIN_LABELLED_SHARE * in_all[name]}
    return chosen | {name for name, _ in on_labels.most_common(1)}
