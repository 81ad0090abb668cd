"""Looks up which appearances a history has. Connections are from `History.reading`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, Row, Select, exists, select

from tracklane.engines.errors import UserError
from tracklane.pipeline.outputs.history.database import is_stored
from tracklane.pipeline.outputs.history.schema import appearances, runs
from tracklane.pipeline.outputs.search.results import TrackKey

_MAX_ID = 2**63 - 1


class NoAppearance(UserError):
    """The history has no appearance for a track."""


def searchable_cameras(connection: Connection) -> set[str]:
    """Returns the cameras that have any appearance."""
    if not is_stored(connection, appearances):
        return set()
    return set(
        connection.scalars(select(runs.c.camera).where(exists().where(appearances.c.run == runs.c.id)))
    )


def with_appearances(connection: Connection, tracks: Iterable[TrackKey]) -> set[TrackKey]:
    """Returns those of up to a few thousand tracks that have an appearance."""
    ids = defaultdict[tuple[str, str], set[int]](set)
    for track in tracks if is_stored(connection, appearances) else ():
        ids[track.camera, track.run].add(track.id)
    return {
        TrackKey(*run, found)
        for run, some in ids.items()
        for found in connection.scalars(_of_tracks(select(appearances.c.track), *run, some))
    }


def appearance_of(connection: Connection, track: TrackKey) -> Row[Any] | None:
    """Returns a track's row in `appearances`."""
    if not is_stored(connection, appearances):
        return None
    return connection.execute(_of_tracks(select(appearances), track.camera, track.run, [track.id])).first()


def picture_of(connection: Connection, track: TrackKey) -> bytes | None:
    """Returns the JPEG of a track's best crop, if one is stored."""
    row = appearance_of(connection, track)
    return row.picture if row else None


def _of_tracks(query: Select[Any], camera: str, run: str, ids: Iterable[int]) -> Select[Any]:
    run_id = select(runs.c.id).where(runs.c.camera == camera, runs.c.name == run).scalar_subquery()
    possible = [each for each in ids if 0 <= each <= _MAX_ID]
    return query.where(appearances.c.run == run_id, appearances.c.track.in_(possible))
