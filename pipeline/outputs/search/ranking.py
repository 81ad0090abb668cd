"""Ranks the tracks of one space by their likeness to a vector.

Every track is scored by its 8-bit codes, a block at a time. The best are then scored again by their vectors.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, bindparam, select

from tracklane.engines.manifest import plain_label
from tracklane.pipeline.outputs.history.blocks import Block, unit_vectors
from tracklane.pipeline.outputs.history.schema import appearance_blocks, appearances
from tracklane.pipeline.outputs.search.results import Filters

Vector = NDArray[np.float32]

_FURTHER_CANDIDATES = 300
"""How many more tracks than twice the wanted number are scored exactly."""
_BLOCKS_PER_FETCH = 8
_VECTORS = select(appearances.c.track, appearances.c.vector).where(
    appearances.c.run == bindparam("run"), appearances.c.track.in_(bindparam("ids", expanding=True))
)


class Scored(NamedTuple):
    """A track's exact score. `run` is a row of `runs`."""

    score: float
    run: int
    track: int


class Scan:
    """The blocks of one space that may hold wanted tracks."""

    def __init__(
        self, connection: Connection, space: str, runs: ColumnElement[bool], filters: Filters
    ) -> None:
        """`runs` chooses among `appearance_blocks` by their run."""
        self.searched = 0
        """How many tracks have passed the filters."""
        self.labels: set[str] = set()
        """Those of all the tracks that were read."""
        self._connection, self._space, self._filters = connection, space, filters
        self._wanted_labels = set(map(plain_label, filters.labels))
        self._chosen = runs & (appearance_blocks.c.space == space)

    def best(self, query: Vector, count: int) -> list[Scored]:
        """Returns at least the `count` tracks that are most like a vector of unit length, in no order."""
        limit = 2 * count + _FURTHER_CANDIDATES
        kept: list[tuple[float, int, int]] = []
        floor = -math.inf
        for run, block, is_wanted in self._wanted():
            scores = (block.codes.astype(np.float32) @ query) * block.members["scale"]
            if len(better := np.flatnonzero(is_wanted & (scores > floor))):
                tracks = block.members["track"][better].tolist()
                kept += zip(scores[better].tolist(), itertools.repeat(run), tracks)
                if len(kept) > 2 * limit:
                    kept = sorted(kept)[-limit:]
                    floor = kept[0][0]
        return list(self._exactly(query, (each[1:] for each in sorted(kept)[-limit:])))

    def count(self) -> int:
        """Returns how many tracks `best` would compare."""
        return sum(int(is_wanted.sum()) for _, _, is_wanted in self._wanted())

    def _wanted(self) -> Iterator[tuple[int, Block, NDArray[np.bool_]]]:
        start, end = self._filters.times.start, self._filters.times.end
        for run, block in self._blocks():
            times = block.members["time_ms"]
            is_wanted = (times >= start) & (times < end)
            if self._wanted_labels:
                self.labels.update(block.labels)
                by_label = np.array([plain_label(each) in self._wanted_labels for each in block.labels])
                is_wanted &= by_label[block.members["label"]]
            if wanted := np.count_nonzero(is_wanted):
                self.searched += int(wanted)
                yield run, block, is_wanted

    def _blocks(self) -> Iterator[tuple[int, Block]]:
        blocks, times = appearance_blocks.c, self._filters.times
        waiting = select(blocks.run, blocks.block).where(self._chosen, blocks.size.is_(None))
        for run, number in self._connection.execute(waiting).all():
            if (block := Block.from_rows(self._connection, run, number, self._space)) is not None:
                yield run, block
        query = select(blocks.run, blocks.packed).where(
            self._chosen, blocks.first_ms < times.end, blocks.last_ms >= times.start
        )
        for run, packed in self._connection.execute(
            query.execution_options(yield_per=_BLOCKS_PER_FETCH, binary=True)
        ):
            yield run, Block.from_bytes(packed)

    def _exactly(self, query: Vector, candidates: Iterable[tuple[int, int]]) -> Iterator[Scored]:
        by_run = defaultdict[int, list[int]](list)
        for run, track in candidates:
            by_run[run].append(track)
        for run, ids in by_run.items():
            rows = self._connection.execute(_VECTORS, {"run": run, "ids": ids})
            tracks, vectors = zip(*rows, strict=True)
            for track, score in zip(tracks, (unit_vectors(vectors) @ query).tolist(), strict=True):
                yield Scored(score, run, track)
