"""Measures how well a crop from the first third of a track finds the last third, among other tracks'."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.appearance import Vector, unit
from tracklane.engines.detector import Pixels

Item = TypeVar("Item")

_QUERIES = 20
_GALLERY_CROPS = 3


class Found(NamedTuple):
    """The shares of the queries whose own track came first, and among the first five."""

    first: float
    among_five: float

    @classmethod
    def of(cls, ranks: NDArray[np.intp]) -> "Found":
        return cls(float((ranks == 0).mean()), float((ranks < 5).mean()))

    def __str__(self) -> str:
        return f"{self.first:.1%} first, {self.among_five:.1%} among five"


def query_and_gallery(track: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Returns evenly spaced items of a track's first third, and of its last. A short track repeats some."""
    third = len(track) // 3
    first, last = (
        [part[(2 * place + 1) * third // (2 * count)] for place in range(count)]
        for part, count in ((track[:third], _QUERIES), (track[-third:], _GALLERY_CROPS))
    )
    return first, last


def compare(
    queries: Sequence[list[Pixels]],
    gallery: Sequence[list[Pixels]],
    describe: Callable[[list[Pixels]], Vector],
) -> Vector:
    """Returns each query's likeness to each track of the gallery, (tracks, queries, gallery).

    The Nth list of `queries` is of the gallery's Nth track. `describe` gives a row for each crop.
    """
    tracks = unit(np.array([describe(crops).mean(axis=0) for crops in gallery]))
    return np.array([describe(crops) @ tracks.T for crops in queries])


def ranks_of(likenesses: Vector) -> NDArray[np.intp]:
    """Returns how many other tracks are at least as like each query as its own, (tracks, queries)."""
    return np.array([(rows >= rows[:, [own]]).sum(axis=1) - 1 for own, rows in enumerate(likenesses)])
