"""Saves the pictures of the tracks that a search found."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Connection

from tracklane.pipeline.domain.cameras import file_stem
from tracklane.pipeline.outputs.search.results import Match
from tracklane.pipeline.outputs.search.stored import picture_of
from tracklane.pipeline.outputs.stills import free_names


def save_pictures(connection: Connection, matches: Sequence[Match], folder: Path) -> list[Path | None]:
    """Saves each as `RANK-CAMERA-ID.jpg`, and overwrites nothing. Returns the files, where there are any."""
    names = (f"{rank:03}-{file_stem(each.camera)}-{each.id}.jpg" for rank, each in enumerate(matches, 1))
    saved: list[Path | None] = []
    for match, path in zip(matches, free_names(names, folder), strict=True):
        if picture := picture_of(connection, match.key):
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(picture)
        saved.append(path if picture else None)
    return saved
