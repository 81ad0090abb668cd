"""Which detection belongs to which track."""

from typing import Any

import lap
import numpy as np
from numpy.typing import NDArray

from engines.boxes import Floats, paired_iou, to_centred, to_corners
from engines.colours import colour_similarity
from engines.detections import Detections

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

_REACH = 3.0
"""Boxes grow by this many standard deviations of a track's position, at most to twice their size."""
_COLOUR_WEIGHT = 10.0
_GEOMETRY_ALONE = 0.25
"""What a perfect overlap is worth when the colours disagree, as they do when the light changes."""


def affinity(tracks: NDArray[Any], detections: Detections) -> Floats:
    """(tracks, detections) from 0 to 1: alike in place, height and colour, and 0 across classes."""
    predicted, found = tracks["box"][:, None], to_centred(detections.boxes)[None]
    growth = np.ones((len(tracks), 1, 4))
    growth[:, 0, 2:] += np.minimum(_REACH * np.sqrt(tracks["centre_variance"]), 1)[:, None]
    overlap = paired_iou(to_corners(predicted * growth), to_corners(found * growth))
    heights = np.minimum(predicted[..., 3], found[..., 3]) / np.maximum(predicted[..., 3], found[..., 3])
    colours = np.exp(_COLOUR_WEIGHT * (colour_similarity(tracks["colours"], detections.colours) - 1))
    # A lost track's place may well be taken by another object, so there the colours must agree.
    colours = np.maximum(colours, _GEOMETRY_ALONE * overlap**2 * ~tracks["lost"][:, None])
    same_class = tracks["label"].astype(np.str_)[:, None] == detections.labels
    return np.asarray(overlap * heights * colours * same_class)


def assign(affinities: Floats, rows: Mask, columns: Mask, least: float) -> tuple[Indices, Indices]:
    """The best pairs among the chosen rows and columns whose affinity is above `least`."""
    row_numbers, column_numbers = np.flatnonzero(rows), np.flatnonzero(columns)
    if not len(row_numbers) or not len(column_numbers):
        return row_numbers[:0], column_numbers[:0]
    cost = 1 - affinities[row_numbers[:, None], column_numbers]
    partners = lap.lapjv(cost, extend_cost=True, cost_limit=1 - least, return_cost=False)[0]
    return row_numbers[partners >= 0], column_numbers[partners[partners >= 0]]
