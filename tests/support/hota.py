"""The product's HOTA for the quality tests: from arrays of MOTChallenge rows, and from 0 to 100."""

import msgspec
import numpy as np

from tracklane.pipeline.domain.messages import FrameMessage
from tracklane.pipeline.evaluation.ground_truth import GroundTruth
from tracklane.pipeline.evaluation.metrics import score_tracks
from tracklane.pipeline.outputs.mot_text import LabelRows
from tracklane.pipeline.outputs.source_frames import mot_rows


def hota(*videos):
    """Returns the combined HOTA of videos, each given as a pair of arrays (labels, tracks).

    Both hold MOTChallenge rows: frame, ID, left, top, width, height. Labels go on with a flag that is 0 for
    a box that is not scored, and those of MOT16 and later with a class and a visibility.
    """
    return 100 * score_tracks(*((ground_truth(labels), tracks) for labels, tracks in videos)).hota


def ground_truth(labels):
    classes = labels[:, 7].astype(str) if labels.shape[1] == 9 else np.full(len(labels), "")
    return GroundTruth.of(LabelRows(labels[:, :6], labels[:, 6] != 0, classes))


def read_labels(path):
    return np.loadtxt(path, delimiter=",", ndmin=2)


def tracks_in(messages):
    """Returns the MOTChallenge rows of the objects that have an ID in a camera's track messages."""
    return mot_rows((each.frame + 1, each) for each in msgspec.convert(list(messages), list[FrameMessage]))[
        :, :6
    ]
