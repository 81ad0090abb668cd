"""A camera's ground calibration: points in its picture, and where they lie on the ground."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.shapes import Point

if TYPE_CHECKING:
    from tracklane.engines.boxes import Floats

KM_H_PER_M_S = 3.6
"""Converts a speed from metres a second, as messages give it, to what people read."""
MIN_POINTS, MAX_POINTS = 4, 20
_MIN_FLATNESS = 0.005
"""Three points lie on one line if their triangle's height is less than this share of its longest side."""
_CLEAR_FLATNESS = 0.1
"""With spare points, a triangle flatter than this may be turned over by an honest error of measurement."""
_MAX_MISFIT = 0.03
"""How far a point may be from where the fit puts it, as a fraction of the picture."""

Metres = Annotated[float, Meta(ge=-1e8, le=1e8)]
_Pair = tuple[float, float]


class Ground(Struct, frozen=True, forbid_unknown_fields=True):
    """Four or more points on flat ground, as fractions of the picture and, in the same order, in metres."""

    points: tuple[Point, ...]
    metres: tuple[tuple[Metres, Metres], ...]

    def checked(self) -> "Ground":
        """Returns `self`, or raises `UserError` if no camera could see flat ground in this way."""
        count = len(self.points)
        if count != len(self.metres):
            raise UserError(f"`ground` has {count} points but {len(self.metres)} positions in `metres`.")
        if not MIN_POINTS <= count <= MAX_POINTS:
            raise UserError(f"`ground` takes {MIN_POINTS} to {MAX_POINTS} points, and not {count}.")
        _check_spread("points", self.points)
        _check_spread("metres", self.metres)
        self._check_order()
        self._check_fit()
        return self

    def homography(self) -> "Floats":
        """Returns the (3, 3) matrix that takes (x, y, 1) in the picture to (X w, Y w, w) in metres.

        `w` is 1 in the middle of the points, and falls to 0 at the horizon.
        """
        import numpy as np  # noqa: PLC0415  (Every command loads this module, and few need NumPy.)

        # The direct linear transform, on centred and scaled points: metres may be on a national grid.
        normalisers, normalised = [], []
        for pairs in map(np.array, (self.points, self.metres)):
            middle, scale = pairs.mean(axis=0), pairs.std(axis=0)
            normalisers.append(np.array([[scale[0], 0, middle[0]], [0, scale[1], middle[1]], [0, 0, 1]]))
            normalised.append(np.column_stack([(pairs - middle) / scale, np.ones(len(pairs))]))
        equations = []
        for seen, (east, north, _) in zip(*normalised, strict=True):
            equations += [[*seen, 0, 0, 0, *(-east * seen)], [0, 0, 0, *seen, *(-north * seen)]]
        solution = np.linalg.svd(equations).Vh[-1].reshape(3, 3)
        matrix: Floats = normalisers[1] @ (solution / solution[2, 2]) @ np.linalg.inv(normalisers[0])
        return matrix

    def _check_order(self) -> None:
        """Refuses points that are crossed. A view of a plane turns every triangle over, or none."""
        least = _MIN_FLATNESS if len(self.points) == MIN_POINTS else _CLEAR_FLATNESS
        triangles = (itertools.combinations(pairs, 3) for pairs in (self.points, self.metres))
        turned_over = set()
        for seen, measured in zip(*triangles, strict=True):
            in_picture, on_ground = _flatness(*seen), _flatness(*measured)
            if min(abs(in_picture), abs(on_ground)) >= least:
                turned_over.add(in_picture * on_ground < 0)
        if len(turned_over) > 1:
            raise UserError(
                "The points of `ground` are crossed: `points` and `metres` must list the same places in "
                "the same order."
            )

    def _check_fit(self) -> None:
        """Refuses spare points that contradict the others."""
        if len(self.points) == MIN_POINTS:
            return
        import numpy as np  # noqa: PLC0415

        fitted = np.linalg.solve(self.homography(), np.array([(*place, 1) for place in self.metres]).T).T
        misfits = np.linalg.norm(fitted[:, :2] / fitted[:, 2:] - self.points, axis=1)
        if not (misfits.max() <= _MAX_MISFIT and fitted[:, 2].min() > 0):
            raise UserError(
                "The points of `ground` do not fit one flat surface: one is out by "
                f"{misfits.max():.0%} of the picture. Check each against its `metres`."
            )


def _flatness(first: _Pair, second: _Pair, third: _Pair) -> float:
    """Returns a triangle's height over its longest side, with a sign for the way that its corners turn."""
    (ax, ay), (bx, by), (cx, cy) = first, second, third
    longest = max(math.dist(first, second), math.dist(second, third), math.dist(third, first))
    return ((bx - ax) * (cy - ay) - (by - ay) * (cx - ax)) / (longest**2 or 1)


def _check_spread(setting: str, pairs: Sequence[_Pair]) -> None:
    """Refuses points unless there are four of which no three lie on one line."""
    if len(set(pairs)) < len(pairs):
        raise UserError(f"Two of the `{setting}` of `ground` are the same.")
    for four in itertools.combinations(pairs, MIN_POINTS):
        if all(abs(_flatness(*three)) >= _MIN_FLATNESS for three in itertools.combinations(four, 3)):
            return
    raise UserError(
        f"Three of the `{setting}` of `ground` lie on one line. It needs four that span an area, such as "
        "the corners of a stretch of road."
    )
