"""Lays a few crops over the places where far objects are, each at a scale that suits its objects.

Boxes are in the pixels of the whole view as the model gets it. A crop has the shape of the model's input, and
its zoom is how many times larger it shows things than the whole view does.
"""

from typing import NamedTuple

import numpy as np

from tracklane.engines.boxes import Floats
from tracklane.engines.manifest import Size

MAX_CROPS = 3
"""The most crops of one frame."""
_IDEAL_SHARE = 0.38
"""The height at which a crop shows its objects if it can, as a share of the input's shorter side."""
_ENOUGH_PIXELS = 56
"""Objects share a crop if it still shows them this high."""
_MIN_ZOOM = 1.5
"""A crop that enlarges less is not worth its cost."""
_MARGIN = 0.3
"""The room that an object needs on each side, in its own heights."""
_SLACK = 1.15
"""A new crop is this much larger than it must be, so that it can stay while its objects move."""
_KEEP_RATIO = 1.5
"""A crop stays while its zoom is within this factor of a new one's."""


class _Group(NamedTuple):
    """Objects that share a crop."""

    bounds: Floats
    """(4,) around all of them, with their margins."""
    heights: list[float]

    @property
    def height(self) -> float:
        """The height of a typical object. Blobs are more often too low than too high."""
        return sorted(self.heights)[len(self.heights) * 2 // 3]

    def joined(self, other: "_Group") -> "_Group":
        corners = np.minimum(self.bounds, other.bounds)[:2], np.maximum(self.bounds, other.bounds)[2:]
        return _Group(np.concatenate(corners), self.heights + other.heights)


class CropLayout:
    """Chooses crops for one model input. No crop zooms by more than `max_zoom`."""

    def __init__(self, model_input: Size, picture: tuple[float, float], max_zoom: float) -> None:
        """`picture` is the whole view's width and height."""
        self._input = np.array(model_input[::-1], float)
        self._picture = np.array(picture, float)
        self._max_zoom = max_zoom

    def cover(self, objects: Floats, heights: Floats, previous: Floats) -> Floats:
        """Returns up to `MAX_CROPS` crops around (N, 4) objects, keeping those of `previous` that serve."""
        groups = [group for group in self._grouped(objects, heights) if self._zoom(group) >= _MIN_ZOOM]
        groups.sort(key=lambda group: -sum(group.heights))
        crops: list[Floats] = []
        for group in groups:
            if not any(self._serves(crop, group) for crop in crops):
                kept = (crop for crop in previous if self._serves(crop, group))
                crops.append(next(kept, self._around(group)))
        return np.array(crops[:MAX_CROPS]).reshape(-1, 4)

    def _grouped(self, objects: Floats, heights: Floats) -> list[_Group]:
        """Joins the nearest groups, while that leaves their objects large enough or there are too many."""
        padded = objects + _MARGIN * heights[:, None] * np.array([-1, -1, 1, 1])
        padded = np.clip(padded, 0, np.tile(self._picture, 2))
        groups = [_Group(box, [height]) for box, height in zip(padded, heights.tolist(), strict=True)]
        while len(groups) > 1:
            bounds = np.array([group.bounds for group in groups])
            spans = np.maximum(bounds[:, None, 2:], bounds[:, 2:])
            spans -= np.minimum(bounds[:, None, :2], bounds[:, :2])
            fits = (self._input / (_SLACK * spans)).min(axis=2)
            np.fill_diagonal(fits, 0)
            first, second = divmod(int(fits.argmax()), len(groups))
            both, fit = groups[first].joined(groups[second]), fits[first, second]
            needed = min(_ENOUGH_PIXELS / both.height, self._max_zoom / _KEEP_RATIO)
            if fit < (_MIN_ZOOM if len(groups) > MAX_CROPS else max(needed, _MIN_ZOOM)):
                break
            groups = [both, *(group for row, group in enumerate(groups) if row not in (first, second))]
        return groups

    def _zoom(self, group: _Group) -> float:
        fit = (self._input / (_SLACK * (group.bounds[2:] - group.bounds[:2]))).min()
        return float(min(_IDEAL_SHARE * self._input.min() / group.height, fit, self._max_zoom))

    def _around(self, group: _Group) -> Floats:
        """Returns a crop centred on a group, moved or trimmed to lie within the picture."""
        sides = np.minimum(self._input / self._zoom(group), self._picture)
        centre = (group.bounds[:2] + group.bounds[2:]) / 2
        corner = np.clip(centre - sides / 2, 0, self._picture - sides)
        return np.concatenate([corner, corner + sides])

    def _serves(self, crop: Floats, group: _Group) -> bool:
        """Returns whether a crop holds a group, at a zoom near the right one."""
        holds = (crop[:2] <= group.bounds[:2] + 1e-6).all() and (crop[2:] >= group.bounds[2:] - 1e-6).all()
        zoom = (self._input / (crop[2:] - crop[:2])).min()
        return bool(holds and 1 / _KEEP_RATIO < zoom / self._zoom(group) < _KEEP_RATIO)
