"""Joins the pieces into which an object falls where a part of it looks like the background."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.engines.motion.images import Mask, Regions

MIN_OBJECT_PIXELS = 24
_MIN_SIDE = 4
"""Anything thinner is taken for a seam, a wire or an edge that trembles."""
_MIN_PIECE_PIXELS = 6
_MAX_PIECES = 300
"""Only this many of the largest pieces are kept, which bounds the work on a picture of snow or static."""
_MIN_FILL = 0.5
"""The pieces of one object fill at least this share of their convex hull."""
_MINOR_SHARE = 0.2
"""A piece with less than this share of a larger one's pixels may be its mirror, hand or foot."""
_MAX_MINOR_GROWTH = 0.15
"""By what share such a piece may enlarge the hull, beyond a few times its own pixels."""
_TWIN_SHARE = 0.85
"""Pieces that are more alike in size than this are taken for a row of like things, as on a conveyor."""

# The widest gaps between the parts of an object, as shares of its width.
_MINOR_GAP, _OWN_PART_GAP, _STACK_GAP, _SLICE_GAP = 0.15, 0.25, 0.3, 0.6
_LINKED_GAP = 2.0
"""How many times wider a gap may be if it is not plain background, but looks like a shadow."""
_MAX_ELONGATION = 3.6
_DOWN = np.array([0.0, 1.0])


class Past(NamedTuple):
    """What earlier pictures say about a piece."""

    heading: Floats | None = None
    """Its direction of travel, as a unit vector."""
    owner: int | None = None
    """The number of the established object that it is a part of. Parts of two such are never joined."""
    owner_width: float = 0.0
    """That object's shorter side, if the piece lies where the object is expected."""


class Blob(NamedTuple):
    """A connected piece of foreground, or several that belong together. Units are pixels."""

    hull: NDArray[np.float32]
    """(N, 2): the corners of its convex hull."""
    box: Floats
    """(4,) corners."""
    pixels: float
    region: int
    """The region of changed pixels that it lies in. Blobs that a shadow or a grey part links share one."""
    is_cut_off: bool
    """Whether it touches the picture's edge."""

    @classmethod
    def around(cls, points: NDArray[np.float32], pixels: float, region: int, is_cut_off: bool) -> "Blob":
        hull = np.asarray(cv2.convexHull(points), np.float32).reshape(-1, 2)
        left, top, width, height = cv2.boundingRect(hull)
        return cls(hull, np.array([left, top, left + width, top + height], float), pixels, region, is_cut_off)

    def joined(self, other: "Blob") -> "Blob":
        return Blob.around(
            np.vstack([self.hull, other.hull]),
            self.pixels + other.pixels,
            self.region,
            self.is_cut_off or other.is_cut_off,
        )


def find_pieces(solid: Mask, regions: Regions) -> list[Blob]:
    """Returns the connected pieces of a mask, with their holes filled, the largest first."""
    contours, _ = cv2.findContours(solid.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    pieces = []
    for contour in contours:
        points = contour.astype(np.float32)
        if (pixels := _pixels_within(points)) >= _MIN_PIECE_PIXELS:
            x, y = contour[0, 0]
            is_cut_off = bool((contour == 0).any() or (contour == np.array(solid.shape[::-1]) - 1).any())
            pieces.append(Blob.around(points, pixels, int(regions.labels[y, x]), is_cut_off))
    return sorted(pieces, key=lambda piece: -piece.pixels)[:_MAX_PIECES]


def join_pieces(pieces: list[Blob], pasts: list[Past]) -> list[Blob]:
    """Joins each piece, the largest first, with the smaller ones that seem to be parts of the same object.

    Returns the blobs that are large enough to be objects.
    """
    boxes = np.array([piece.box for piece in pieces]).reshape(-1, 4)
    regions = np.array([piece.region for piece in pieces])
    # No rule joins a piece across a wider gap than this, or than a small share of the whole.
    reaches = np.maximum(
        _SLICE_GAP * (boxes[:, 2:] - boxes[:, :2]).max(axis=1),
        [_OWN_PART_GAP * past.owner_width for past in pasts],
    )
    free = np.ones(len(pieces), bool)
    blobs = []
    for first, (whole, past) in enumerate(zip(pieces, pasts, strict=True)):
        if not free[first]:
            continue
        free[first], grown = False, True
        while grown:
            gaps = np.maximum(whole.box[:2] - boxes[:, 2:], boxes[:, :2] - whole.box[2:]).max(axis=1)
            slack = np.where(regions == whole.region, _LINKED_GAP, 1)
            is_near = gaps < slack * np.maximum(reaches, _MINOR_GAP * math.sqrt(whole.pixels))
            grown = False
            for index in np.flatnonzero(free & is_near).tolist():
                if _belong_together(whole, past, pieces[index], pasts[index]):
                    whole, free[index], grown = whole.joined(pieces[index]), False, True
                    past = past if past.owner is not None or pasts[index].owner is None else pasts[index]
        blobs.append(whole)
    return [
        blob
        for blob in blobs
        if blob.pixels >= MIN_OBJECT_PIXELS and min(blob.box[2:] - blob.box[:2]) >= _MIN_SIDE
    ]


def _belong_together(whole: Blob, past: Past, part: Blob, part_past: Past) -> bool:
    has_same_owner = past.owner is not None and past.owner == part_past.owner
    if not (has_same_owner or past.owner is None or part_past.owner is None):
        return False
    is_linked = whole.region == part.region
    slack = _LINKED_GAP if is_linked else 1.0
    joint_area = _pixels_within(cv2.convexHull(np.concatenate([whole.hull, part.hull])))
    fill = (whole.pixels + part.pixels) / joint_area
    if slack * fill < _MIN_FILL:
        return False
    # Without the test of fill, a blob in dense traffic would swallow one neighbour after another.
    if fill >= _MIN_FILL:
        added_area, gap = joint_area - _pixels_within(whole.hull), _gap(whole, part)
        if added_area < 0.5 * part.pixels:  # It lies within the other.
            return True
        is_minor = part.pixels < _MINOR_SHARE * whole.pixels
        is_minor &= added_area < 3 * part.pixels + _MAX_MINOR_GROWTH * whole.pixels
        if is_minor and gap < slack * _MINOR_GAP * math.sqrt(whole.pixels):
            return True
        # Two like pieces that come apart are two objects that came in together.
        may_be_part = has_same_owner and (is_linked or part.pixels < 0.5 * whole.pixels)
        if may_be_part and gap < _OWN_PART_GAP * part_past.owner_width:
            return True
    if not is_linked and part.pixels > _TWIN_SHARE * whole.pixels:
        return False
    heading = part_past.heading if past.heading is None else past.heading
    goes_up_or_down = heading is not None and abs(heading[1]) > abs(heading[0])
    return _are_slices(whole, part, heading, slack) or (
        not goes_up_or_down and _are_stacked(whole, part, slack)
    )


def _are_slices(whole: Blob, part: Blob, heading: Floats | None, slack: float) -> bool:
    """Returns whether two blobs look like a vehicle that its windscreen cuts in two, across its heading."""
    if heading is None or not (row := _Row.of(whole, part, heading)):
        return False
    has_slice = (row.lengths < 0.85 * row.widths).any() and row.widths.min() > 0.7 * row.width
    is_long = row.length > 1.2 * row.width or whole.is_cut_off or part.is_cut_off
    return bool(has_slice and is_long and row.gap < slack * _SLICE_GAP * row.width)


def _are_stacked(whole: Blob, part: Blob, slack: float) -> bool:
    """Returns whether two blobs look like someone who is seen from the side, and cut in two at the waist."""
    if not (column := _Row.of(whole, part, _DOWN)):
        return False
    is_upright = column.length > 1.8 * column.width and (column.lengths < 2 * column.widths).all()
    return bool(is_upright and column.gap < slack * _STACK_GAP * column.width)


class _Row(NamedTuple):
    """The measures of two blobs that lie one behind the other. Lengths are along the row, widths across."""

    lengths: Floats
    widths: Floats
    length: float
    width: float
    gap: float

    @classmethod
    def of(cls, first: Blob, second: Blob, direction: Floats) -> "_Row | None":
        """Measures the blobs along a unit vector. Returns None if they are not in line, or too long."""
        axes = np.array([direction, [-direction[1], direction[0]]]).T
        points = first.hull @ axes, second.hull @ axes
        starts = np.array([each.min(axis=0) for each in points])
        ends = np.array([each.max(axis=0) + 1 for each in points])
        lengths, widths = (ends - starts).T
        length, width = ends.max(axis=0) - starts.min(axis=0)
        gap, side_gap = starts.max(axis=0) - ends.min(axis=0)
        in_line = -side_gap >= 0.7 * widths.min() and length <= _MAX_ELONGATION * width
        return cls(lengths, widths, length, width, gap) if in_line else None


def _gap(whole: Blob, part: Blob) -> float:
    """Returns how far the nearest corner of one blob is outside the other."""
    return -max(cv2.pointPolygonTest(whole.hull, point, True) for point in part.hull.tolist())


def _pixels_within(contour: NDArray[Any]) -> float:
    """Returns the area of a contour through the centres of its outermost pixels, with those pixels."""
    return cv2.contourArea(contour) + cv2.arcLength(contour, True) / 2 + 1
