"""Packs tracks' vectors into blocks, so that a search reads a thousand tracks with each row.

A block is only a copy of rows in `appearances`. Whatever changes one of those empties the block in the same
transaction, and a search reads the rows themselves until the block is packed again.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, bindparam, select

from tracklane.pipeline.outputs.history.database import History, lock_camera
from tracklane.pipeline.outputs.history.schema import BLOCK_TRACKS, appearance_blocks, appearances, runs

EMPTIED = dict.fromkeys(("size", "first_ms", "last_ms", "packed"))
"""The values of a block that waits to be packed."""

_MEMBER = np.dtype([("track", "<i8"), ("time_ms", "<i8"), ("scale", "<f4"), ("label", "<u2")])
_MEMBERS = (
    select(*appearances.c["track", "time_ms", "label", "vector"])
    .where(
        appearances.c.run == bindparam("run"),
        appearances.c.track.between(bindparam("first"), bindparam("last")),
        appearances.c.space == bindparam("space"),
    )
    .execution_options(binary=True)
)
_decode = msgspec.msgpack.Decoder(tuple[list[str], memoryview, memoryview]).decode


class Block(NamedTuple):
    """The appearances of one space among `BLOCK_TRACKS` consecutive tracks of a run."""

    labels: list[str]
    members: NDArray[Any]
    """Each track's `track`, `time_ms`, `scale` and `label`, which is an index into `labels`."""
    codes: NDArray[np.int8]
    """(tracks, dimensions). A row times its `scale` is close to the track's vector of unit length."""

    @classmethod
    def from_rows(cls, connection: Connection, run: int, block: int, space: str) -> Self | None:
        """Makes a block from `appearances`, unless it would have no tracks."""
        first = block * BLOCK_TRACKS
        wanted = {"run": run, "first": first, "last": first + BLOCK_TRACKS - 1, "space": space}
        if not (rows := connection.execute(_MEMBERS, wanted).all()):
            return None
        members = np.empty(len(rows), _MEMBER)
        members["track"], members["time_ms"], labels, stored = zip(*rows, strict=True)
        names, members["label"] = np.unique(labels, return_inverse=True)
        vectors = unit_vectors(stored)
        members["scale"] = np.maximum(np.abs(vectors).max(axis=1), 1e-12) / 127
        return cls(names.tolist(), members, np.rint(vectors / members["scale"][:, None]).astype(np.int8))

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        labels, member_bytes, codes = _decode(packed)
        members = np.frombuffer(member_bytes, _MEMBER)
        return cls(labels, members, np.frombuffer(codes, np.int8).reshape(len(members), -1))

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode([self.labels, self.members.tobytes(), self.codes.tobytes()])


def unit_vectors(stored: Sequence[bytes]) -> NDArray[np.float32]:
    """Returns values of `appearances.vector` from one space, scaled to unit length, as (N, dimensions)."""
    vectors = np.frombuffer(b"".join(stored), "<f2").reshape(len(stored), -1).astype(np.float32)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


def pack(history: History) -> Iterator[None]:
    """Packs each block that is empty. It yields after each, so that its caller may stop."""
    blocks = appearance_blocks
    query = select(runs.c.camera, *blocks.primary_key).join_from(blocks, runs, blocks.c.run == runs.c.id)
    with history.reading() as connection:
        waiting = connection.execute(query.where(blocks.c.size.is_(None))).all()
    for camera, run, number, space in waiting:
        this: ColumnElement[bool] = (
            (blocks.c.run == run) & (blocks.c.block == number) & (blocks.c.space == space)
        )
        with history.writing() as connection:
            lock_camera(connection, camera)
            if (block := Block.from_rows(connection, run, number, space)) is None:
                connection.execute(blocks.delete().where(this))
            else:
                times = block.members["time_ms"]
                values = len(times), int(times.min()), int(times.max()), block.to_bytes()
                connection.execute(blocks.update().where(this), dict(zip(EMPTIED, values, strict=True)))
        yield
