"""Links each picture's blobs to those of the picture before.

This is not the tracker, and gives no IDs. It tells what a single picture cannot: whether a blob has ever gone
anywhere, which way it is heading, and whether it is several objects that have run together.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats, area, iou, shared_area, to_centred
from tracklane.engines.motion.grouping import Past
from tracklane.engines.motion.images import Mask

_MIN_STEP, _MIN_STEP_SHARE = 2.0, 0.1
"""A blob has moved when its centre has shifted by this many pixels, and by this share of its shorter side."""
_MIN_JOURNEY, _MIN_JOURNEY_SHARE = 8.0, 0.3
"""Likewise for having travelled, which a flickering light or a clock's digit never does."""
_ESTABLISHED_SECONDS = 0.6
"""A blob that has travelled, and been on its own for this long, stays one object when it touches another."""
_BESIDE_SHARE = 0.15
"""A blob is not on its own within this share of a larger one's shorter side."""
_MIN_COVERED = 0.5
"""A blob holds an earlier object if it covers this share of the box in which that is expected."""
_MIN_WITHIN = 0.7
"""A box lies within another if this share of it does."""
_MAX_HIDDEN_SECONDS = 1.5
"""An object whose box lies within another's for this long is taken for a part of it."""
_MIN_FILLED = 0.3
"""An object is gone from a blob if less than this share of its estimated box is foreground."""
_MAX_LEAP = 3.0
"""How many times its own size an object may be from where it was expected."""
_MAX_PREDICTION_SECONDS = 1.0


@dataclass(frozen=True)
class Sighting:
    """One object in one picture, with what is known of its past. Boxes are (4,) corners, in pixels."""

    box: Floats
    first_box: Floats
    resting_box: Floats
    """Its box when it last moved."""
    is_new: bool = True
    velocity: Floats = field(default_factory=lambda: np.zeros(2))
    heading: Floats | None = None
    """Its direction of travel as a unit vector, which it keeps when it stops."""
    travelled: bool = False
    beside_larger: bool = False
    merged: bool = False
    """Whether it shares a blob with others, so that its box is an estimate."""
    alone: float = 0.0
    """The seconds for which it has been on its own, in all."""
    rested: float = 0.0
    """The seconds since it last moved."""
    hidden: float = 0.0
    """The seconds for which it has been within the box of another that shares its blob."""

    @property
    def is_established(self) -> bool:
        return self.travelled and self.alone >= _ESTABLISHED_SECONDS

    def moved_to(self, box: Floats, seconds: float, merged: bool = False) -> "Sighting":
        """Returns the sighting of this object in `box`, that many seconds later."""
        velocity = _shift(self.box, box) / seconds
        if not self.is_new:
            velocity = self.velocity + (0.25 if merged else 0.5) * (velocity - self.velocity)
        journey = _shift(self.first_box, box)
        distance = float(np.hypot(*journey))
        side = min(_shorter_side(box), _shorter_side(self.first_box))
        travelled = self.travelled or distance > max(_MIN_JOURNEY, _MIN_JOURNEY_SHARE * side)
        later = replace(self, box=box, is_new=False, velocity=velocity, travelled=travelled, merged=merged)
        if np.hypot(*_shift(self.resting_box, box)) <= max(_MIN_STEP, _MIN_STEP_SHARE * _shorter_side(box)):
            return replace(later, rested=self.rested + seconds)
        return replace(later, resting_box=box, rested=0.0, heading=journey / distance if distance else None)


class Memory:
    """The objects of the last picture, and where each is expected `seconds` later."""

    def __init__(self, sightings: list[Sighting], seconds: float) -> None:
        self._sightings, self._seconds = sightings, seconds
        boxes = np.array([each.box for each in sightings]).reshape(-1, 4)
        velocities = np.array([each.velocity for each in sightings]).reshape(-1, 2)
        self._expected = boxes + min(seconds, _MAX_PREDICTION_SECONDS) * np.tile(velocities, 2)

    def recognise(self, pieces: Floats) -> list[Past]:
        """Returns what is known of each of (N, 4) pieces, from the object whose place it takes."""
        return [
            self._past_of(piece, int(overlaps.argmax())) if overlaps.any() else Past()
            for piece, overlaps in zip(pieces, iou(pieces, self._expected), strict=True)
        ]

    def follow(self, blobs: Floats, solid: Mask) -> list[list[Sighting]]:
        """Returns the objects that each of (N, 4) blobs holds. That is one, unless several have met.

        `solid` marks the pixels of all the blobs.
        """
        overlaps = iou(blobs, self._expected)
        # A small object may move more than its own size before its speed is known.
        strays = np.ix_(~overlaps.any(axis=1), ~overlaps.any(axis=0))
        overlaps[strays] = _lookalikes(blobs, self._expected)[strays]
        is_heir = overlaps == overlaps.max(axis=0, initial=0)
        covers = shared_area(blobs[:, None], self._expected) > _MIN_COVERED * area(self._expected)
        holds = is_heir & covers & np.array([each.is_established for each in self._sightings], bool)
        found = []
        for row, (box, beside_larger) in enumerate(zip(blobs, _beside_larger(blobs).tolist(), strict=True)):
            members = self._share_out(box, np.flatnonzero(holds[row]), solid) if holds[row].sum() > 1 else []
            if len(members) > 1:
                found.append(members)
            elif overlaps[row].any():
                index = int(overlaps[row].argmax())
                found.append([self._continue(index, box, is_heir[row, index], beside_larger)])
            else:
                found.append([Sighting(box, box, box, beside_larger=beside_larger)])
        return found

    def _past_of(self, piece: Floats, index: int) -> Past:
        last, expected = self._sightings[index], self._expected[index]
        heading = last.moved_to(piece, self._seconds).heading if last.heading is None else last.heading
        if not last.is_established:
            return Past(heading)
        is_part = not last.merged and shared_area(piece, expected) > _MIN_WITHIN * area(piece)
        return Past(heading, owner=index, owner_width=_shorter_side(expected) if is_part else 0.0)

    def _continue(self, index: int, box: Floats, is_heir: bool, beside_larger: bool) -> Sighting:
        """Returns the next sighting of an object, or of a blob that has broken off it and is not its heir."""
        last = self._sightings[index]
        sighting = replace(last.moved_to(box, self._seconds), hidden=0.0, beside_larger=beside_larger)
        if not is_heir:
            return replace(sighting, alone=0.0, velocity=last.velocity)
        return sighting if beside_larger else replace(sighting, alone=last.alone + self._seconds)

    def _share_out(self, blob: Floats, members: NDArray[np.intp], solid: Mask) -> list[Sighting]:
        """Returns the sightings of the objects that have formed a blob, less any that are hidden or gone."""
        boxes = _fit_within(self._expected[members], blob)
        areas = area(boxes)
        ranks = areas.argsort(kind="stable").argsort()
        within = (shared_area(boxes[:, None], boxes) > _MIN_WITHIN * areas[:, None]) & (
            ranks[:, None] < ranks
        )
        sightings = []
        for index, box, within_others in zip(members, boxes, within, strict=True):
            last = self._sightings[index]
            hidden = last.hidden + self._seconds if within_others.any() else 0.0
            left, top, right, bottom = box.astype(int)
            filled = np.count_nonzero(solid[top:bottom, left:right]) / area(box)
            if hidden <= _MAX_HIDDEN_SECONDS and filled >= _MIN_FILLED:
                sightings.append(replace(last.moved_to(box, self._seconds, merged=True), hidden=hidden))
        return sightings


def _fit_within(boxes: Floats, outer: Floats) -> Floats:
    """Moves (N, 4) boxes into an outer one, and the outermost up to its sides. They keep their sizes."""
    sizes = np.minimum(boxes[:, 2:] - boxes[:, :2], outer[2:] - outer[:2])
    starts = np.clip(boxes[:, :2], outer[:2], outer[2:] - sizes)
    for axis in range(2):
        first, last = boxes[:, axis].argmin(), boxes[:, 2 + axis].argmax()
        if first == last:
            sizes[first, axis] = outer[2 + axis] - outer[axis]
        starts[first, axis] = outer[axis]
        starts[last, axis] = outer[2 + axis] - sizes[last, axis]
    return np.hstack([starts, starts + sizes])


def _beside_larger(boxes: Floats) -> NDArray[np.bool_]:
    """Returns for each of (N, 4) boxes whether it is close to a larger one."""
    margins = _BESIDE_SHARE * (boxes[:, 2:] - boxes[:, :2]).min(axis=1, keepdims=True) * (-1, -1, 1, 1)
    is_close = shared_area(boxes[:, None], boxes + margins) > 0
    return np.asarray((is_close & (area(boxes)[:, None] < area(boxes))).any(axis=1))


def _lookalikes(first: Floats, second: Floats) -> Floats:
    """Scores each pair of boxes, (N, M), by how near they are. It is 0 unless they are of a size."""
    first, second = to_centred(first)[:, None], to_centred(second)
    alike = (np.abs(np.log(first[..., 2:] / second[..., 2:])) < 0.35).all(axis=-1)
    sizes_apart = np.linalg.norm(first[..., :2] - second[..., :2], axis=-1) / second[..., 2:].max(axis=-1)
    return np.asarray(alike * np.maximum(1 - sizes_apart / _MAX_LEAP, 0))


def _shift(before: Floats, after: Floats) -> Floats:
    """Returns how far a box's centre has moved."""
    change = after - before
    return (change[:2] + change[2:]) / 2


def _shorter_side(box: Floats) -> float:
    return float(min(box[2] - box[0], box[3] - box[1]))
