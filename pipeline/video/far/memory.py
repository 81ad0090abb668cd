"""Remembers where far objects are, also after they have stopped moving."""

from collections.abc import Sequence

import cv2
import numpy as np
from msgspec.structs import replace

from tracklane.engines.boxes import Floats, area, shared_area
from tracklane.engines.manifest import Size
from tracklane.engines.motion.images import edge_strength
from tracklane.pipeline.domain.far import Spot
from tracklane.pipeline.video.far.blobs import Change, Grey, area_of

_LINGER_SECONDS = 1.0
"""How long a spot stays in any case after it last changed."""
MAX_REST_SECONDS = 3600.0
"""How long a spot stays while something rests in it."""
_MAX_RESTLESS_SECONDS = 4.0
"""A spot that keeps changing for this long without a traveller holds leaves or the like, and is dropped."""
_RESTLESS_SHARE = 0.35
"""A spot is restless if as many of its pixels change as this share of those that are not background."""
_MIN_FILL = 0.04
"""An object differs from the background in at least this share of a square of its own height."""
_GHOST_RATIO = 0.7
"""An object has gone if its outline is less than this share as sharp in the picture as in the background."""
_MAX_SPOTS = 48


class SpotMemory:
    """The spots in which far objects were seen, each kept for as long as something is there.

    That is judged against a background, which follows the picture except in spots and where it changes.
    """

    def __init__(self, spots: Sequence[Spot] = ()) -> None:
        self.spots = list(spots)
        self._background: Grey | None = None

    @property
    def is_active(self) -> bool:
        """Whether an object in any spot has moved lately."""
        return any(spot.idle <= _LINGER_SECONDS for spot in self.spots)

    def has_change(self, change: Change) -> bool:
        """Returns whether anything stirs in the spots."""
        size = Size(*change.mask.shape)
        return any(
            np.count_nonzero(change.mask[area_of(spot.box, size)]) > _least_pixels(spot, size)
            for spot in self.spots
        )

    def clear(self) -> None:
        """Forgets the spots and the background, as when the camera has moved."""
        self.spots, self._background = [], None

    def start(self, grey: Grey) -> None:
        """Takes a thumbnail as the background, with whatever is in the spots."""
        kept: list[Spot] = []
        for spot in self.spots:
            # An object's trail must not be taken for more objects.
            newer = np.reshape([each.box for each in self.spots if each.idle < spot.idle], (-1, 4))
            is_trail = spot.idle <= _LINGER_SECONDS and shared_area(np.array(spot.box), newer).any()
            kept.append(replace(spot, in_background=not is_trail))
        self.spots = kept
        self._background = grey.copy()

    def age(self, seconds: float) -> None:
        """Lets time pass for the spots."""
        self.spots = [
            replace(each, trust=each.trust - seconds, idle=each.idle + seconds) for each in self.spots
        ]

    def update(self, grey: Grey, change: Change, new: Sequence[Spot], seconds: float) -> None:
        """Takes the next thumbnail, its `change` over the last `seconds`, and the spots seen moving in it."""
        if self._background is None:
            self.start(grey)
        boxes = np.reshape([spot.box for spot in new], (-1, 4))
        uncovered = (spot for spot in self.spots if not _is_covered(spot, boxes))
        older = (self._checked(spot, grey, change, seconds) for spot in uncovered)
        self.spots = [*new, *filter(None, older)][:_MAX_SPOTS]
        in_front = cv2.dilate(change.mask, np.ones((9, 9), np.uint8))
        for spot in self.spots:
            in_front[area_of(spot.box, Size(*grey.shape))] = 1
        cv2.copyTo(grey, 1 - in_front, self._background)

    def _checked(self, spot: Spot, grey: Grey, change: Change, seconds: float) -> Spot | None:
        """Returns a spot in which nothing was seen moving, or None if nothing is there any more."""
        assert self._background is not None
        if spot.on_trial:
            return spot if spot.trust > 0 and spot.idle <= _LINGER_SECONDS else None
        if spot.idle <= _LINGER_SECONDS:
            return spot
        where = area_of(spot.box, Size(*grey.shape))
        picture, background = grey[where], self._background[where]
        foreground = (cv2.absdiff(picture, background) > change.threshold).view(np.uint8)
        filled, least = np.count_nonzero(foreground), _least_pixels(spot, Size(*grey.shape))
        is_occupied = not _is_ghost(picture, background, foreground) if filled > least else spot.in_background
        is_restless = np.count_nonzero(change.mask[where]) > max(_RESTLESS_SHARE * filled, least)
        restless = max(0.0, spot.restless + (seconds if is_restless else -seconds / 2))
        if not is_occupied or restless > _MAX_RESTLESS_SECONDS or spot.idle > MAX_REST_SECONDS:
            return None
        return replace(spot, restless=restless)


def _least_pixels(spot: Spot, thumbnail: Size) -> float:
    return _MIN_FILL * (spot.object_height * thumbnail.height) ** 2


def _is_covered(spot: Spot, boxes: Floats) -> bool:
    box = np.array(spot.box)
    return bool((shared_area(box, boxes) > 0.9 * area(box)).any())


def _is_ghost(picture: Grey, background: Grey, foreground: Grey) -> bool:
    """Returns whether a picture differs from its background because something has gone, not come."""
    outline = edge_strength(foreground)
    return bool(
        cv2.mean(edge_strength(picture), outline)[0]
        < _GHOST_RATIO * cv2.mean(edge_strength(background), outline)[0]
    )
