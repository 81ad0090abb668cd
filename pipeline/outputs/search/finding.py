"""Searches a history for the tracks that are most like a stored one, or like some vectors."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select, true

from tracklane.engines.errors import UserError, suggestion
from tracklane.engines.manifest import plain_label
from tracklane.pipeline.outputs.history.blocks import unit_vectors
from tracklane.pipeline.outputs.history.database import stored_columns
from tracklane.pipeline.outputs.history.rows import attributes_in
from tracklane.pipeline.outputs.history.schema import TRACK_MS, appearance_blocks, appearances, runs, tracks
from tracklane.pipeline.outputs.search.ranking import Scan, Scored, Vector
from tracklane.pipeline.outputs.search.results import Filters, Found, Match, TrackKey
from tracklane.pipeline.outputs.search.stored import NoAppearance, appearance_of, searchable_cameras

Describe = Callable[[str, list[str]], Vector]
"""Gives the vector that is searched for in a space, from the space and the names of its embedder.

It raises `UserError` with the reason if that space's tracks cannot be compared.
"""

_DETAILS = select(appearances.c.time_ms, appearances.c.label, appearances.c.picture.is_not(None)).where(
    appearances.c.run == bindparam("run"), appearances.c.track == bindparam("track")
)
_FINAL_ATTRIBUTES = (
    select(tracks.c.attributes)
    .where(
        tracks.c.run == bindparam("run"),
        tracks.c.time_ms.between(bindparam("first"), bindparam("last")),
        tracks.c.track == bindparam("track"),
    )
    .order_by(tracks.c.time_ms)
    .limit(1)
)


def find_similar(connection: Connection, track: TrackKey, filters: Filters) -> Found:
    """Ranks the other tracks by their likeness to a stored one. Raises `NoAppearance` if it has none."""
    if (row := appearance_of(connection, track)) is None:
        raise NoAppearance(
            f"No appearance is stored for track {track.id} of {track.camera}. The camera must have had "
            "`search`, and a new track takes a few seconds to reach the history."
        )

    def describe(space: str, _models: list[str]) -> Vector:
        if space != row.space:
            raise UserError("They were not described with the same embedder as this track.")
        vector: Vector = unit_vectors([row.vector])[0]
        return vector

    return find(connection, describe, filters, without=(row.run, row.track))


def find(
    connection: Connection, describe: Describe, filters: Filters, without: tuple[int, int] | None = None
) -> Found:
    """Ranks the tracks of every space. `without` is the `run` and `track` of a row that is left out."""
    known = {run.id: run for run in connection.execute(select(*stored_columns(connection, runs)))}
    cameras = {run.camera for run in known.values()}
    for name in filters.cameras:
        if name not in cameras:
            raise UserError(f"Nothing is stored of a camera named {name!r}.{suggestion(name, cameras)}")
    wanted = {row: run for row, run in known.items() if not filters.cameras or run.camera in filters.cameras}
    searchable = searchable_cameras(connection)
    found = Found([], 0, list(_notes_on_absence(wanted, searchable, filters)))
    if not any(run.camera in searchable for run in wanted.values()):
        return found

    of_cameras = select(runs.c.id).where(runs.c.camera.in_(filters.cameras))
    chosen = appearance_blocks.c.run.in_(of_cameras) if filters.cameras else true()
    spaces: dict[str, list[str]] = {}
    for space, model in connection.execute(
        select(*appearance_blocks.c["space", "model"]).where(chosen).distinct()
    ):
        spaces.setdefault(space, []).append(model)
    scored, labels, compared, left_out = list[Scored](), set[str](), 0, 0
    for space, models in sorted(spaces.items()):
        scan = Scan(connection, space, chosen, filters)
        try:
            query = describe(space, sorted(models))
        except UserError as error:
            if count := scan.count():
                found.notes.append(f"{_tracks(count)} could not be compared. {error}")
                left_out += count
        else:
            scored += scan.best(query, filters.count + 1)
            found.searched += scan.searched
            compared += scan.searched > 0
        labels |= scan.labels
    others = [each for each in scored if each[1:] != without]
    found.searched -= len(scored) - len(others)
    best = sorted(others, key=lambda each: (-each.score, each))[: filters.count]
    found.matches = [_match(connection, each, known[each.run]) for each in best]

    if compared > 1:
        found.notes.append(
            "These tracks were described in different ways, so their scores are on different scales."
        )
    for label in filters.labels if labels else ():
        if plain_label(label) not in map(plain_label, labels):
            found.notes.append(f"No track has the class {label!r}. There are: {', '.join(sorted(labels))}.")
    if not found.matches and not left_out:
        found.notes.append(
            f"No {'other ' if without else ''}appearance is stored for those cameras, classes and times."
        )
    return found


def _notes_on_absence(
    wanted: Mapping[int, Row[Any]], searchable: set[str], filters: Filters
) -> Iterator[str]:
    """Yields why the wanted cameras have no appearances, or have lost some."""
    cameras = {run.camera for run in wanted.values()}
    trimmed = {
        run.camera
        for run in wanted.values()
        if filters.times.start < (run.appearances_from_ms or filters.times.start)
    }
    if trimmed:
        yield f"{', '.join(sorted(trimmed))}: the history no longer keeps the older appearances."
    if not cameras & searchable and not trimmed:
        yield "No appearances are stored. That needs `search: true` for a camera, which is off by default."
    elif lacking := sorted(cameras - searchable - trimmed):
        yield f"{', '.join(lacking)}: no appearances are stored. That needs `search: true`."


def _match(connection: Connection, scored: Scored, run: Row[Any]) -> Match:
    key = {"run": scored.run, "track": scored.track}
    time_ms, label, has_picture = connection.execute(_DETAILS, key).one()
    times = {"first": time_ms, "last": time_ms + TRACK_MS}
    return Match(
        camera=run.camera,
        run=run.name,
        id=scored.track,
        time=time_ms / 1000,
        score=round(min(scored.score, 1.0), 4),
        label=label,
        attributes=attributes_in(connection.scalar(_FINAL_ATTRIBUTES, key | times))
        if run.attributes
        else None,
        has_picture=bool(has_picture),
    )


def _tracks(count: int) -> str:
    return "1 track" if count == 1 else f"{count:,} tracks"
