"""Stores and erases tracks' appearances. A track has one row, with its crops' mean vector and a picture."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from sqlalchemy import ColumnElement, Connection, select

from tracklane.pipeline.domain.journal import Appearance
from tracklane.pipeline.outputs.history.blocks import EMPTIED
from tracklane.pipeline.outputs.history.database import insert
from tracklane.pipeline.outputs.history.rows import Row, milliseconds
from tracklane.pipeline.outputs.history.schema import BLOCK_TRACKS, appearance_blocks, appearances

_IDS_PER_QUERY = 10_000


def add_appearances(connection: Connection, run: int, crops: Sequence[tuple[Appearance, int]]) -> None:
    """Adds each crop to its track's row, unless that has had it. Each comes with its row's `number`."""
    known: dict[int, Row] = {}
    for some in _batches({crop.id for crop, _ in crops}):
        query = select(appearances).where(appearances.c.run == run, appearances.c.track.in_(some))
        known |= {row.track: row._asdict() for row in connection.execute(query)}
    changed: dict[int, Row] = {}
    models: dict[tuple[int, str], str] = {}
    for crop, number in crops:
        if row := _with_crop(known.get(crop.id) or {"run": run, "track": crop.id, "number": number}, crop):
            known[crop.id] = changed[crop.id] = row
            models[crop.id // BLOCK_TRACKS, crop.space] = crop.model
    if not changed:
        return
    statement = insert(connection, appearances)
    news = {each.name: statement.excluded[each.name] for each in appearances.c if not each.primary_key}
    connection.execute(
        statement.on_conflict_do_update(index_elements=appearances.primary_key, set_=news),
        list(changed.values()),
    )
    _empty_blocks(connection, run, changed)
    statement = insert(connection, appearance_blocks)
    model = statement.excluded.model
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=appearance_blocks.primary_key,
            set_={"model": model},
            where=appearance_blocks.c.model != model,
        ),
        [
            {"run": run, "block": block, "space": space, "model": name}
            for (block, space), name in models.items()
        ],
    )


def erase_appearances(connection: Connection, run: int, chosen: ColumnElement[bool]) -> None:
    """Removes some of a run's appearances, and their copies in blocks."""
    erasing = appearances.delete().where(appearances.c.run == run, chosen).returning(appearances.c.track)
    _empty_blocks(connection, run, connection.scalars(erasing).all())


def _with_crop(row: Row, crop: Appearance) -> Row | None:
    """Returns a track's row with one more crop in it, or None if the crop changes nothing."""
    frames, vector = row.get("frames", []), np.frombuffer(crop.vector, "<f2").astype(np.float32)
    is_newest = crop.frame > max(frames, default=-1)
    if row.get("space") != crop.space:  # If the camera's embedder changed, the later one counts.
        if not is_newest:
            return None
        frames = []
    if crop.frame in frames or not np.isfinite(vector).all():
        return None
    if frames:
        vector = (vector + len(frames) * np.frombuffer(row["vector"], "<f2").astype(np.float32)) / (
            len(frames) + 1
        )
    row = row | {
        "space": crop.space,
        "frames": [*frames, crop.frame],
        "vector": vector.astype("<f2").tobytes(),
    }
    if is_newest:
        row["label"] = crop.label
    if not frames or crop.quality > row["quality"]:
        row |= {"time_ms": milliseconds(crop.time), "quality": crop.quality, "picture": crop.picture or None}
    return row


def _empty_blocks(connection: Connection, run: int, tracks: Iterable[int]) -> None:
    blocks = appearance_blocks.c
    for some in _batches({track // BLOCK_TRACKS for track in tracks}):
        is_packed = (blocks.run == run) & blocks.block.in_(some) & blocks.size.is_not(None)
        connection.execute(appearance_blocks.update().where(is_packed), EMPTIED)


def _batches(ids: Collection[int]) -> list[list[int]]:
    """Splits IDs into lists that are short enough for one query's parameters."""
    ordered = sorted(ids)
    return [ordered[first : first + _IDS_PER_QUERY] for first in range(0, len(ordered), _IDS_PER_QUERY)]
