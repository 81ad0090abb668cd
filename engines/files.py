"""Helpers for stored files: checking their format number, and writing them safely against crashes."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from filelock import FileLock

from tracklane.engines.errors import UserError


class _Versioned(msgspec.Struct):
    """The one field that every stored JSON document has."""

    format: int


def format_of(text: bytes) -> int:
    """Returns the `format` number of stored JSON. Read it first: later formats may have other fields."""
    return msgspec.json.decode(text, type=_Versioned).format


def check_format(found: int, supported: int, subject: str) -> None:
    """Refuses something stored by a later release. `subject` names it, such as "The bundle models/door"."""
    if found > supported:
        raise UserError(f"{subject} has format {found}, from a later release. Upgrade Tracklane.")


def write_atomically(path: Path, content: bytes, private: bool = False) -> None:
    """Writes a file that is either whole or absent after a crash. Only its owner can read a `private` one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.touch(0o600 if private else 0o666)
        partial.write_bytes(content)
        move_durably({partial: path})
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Removes what `write_atomically` left in a folder when it was killed. No writer may be at work there."""
    for file in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        file.unlink()


def write_to_cache(path: Path, content: bytes) -> None:
    """Writes a file atomically, if it can. A read-only or full cache costs time, but must not end a run."""
    with contextlib.suppress(OSError):
        write_atomically(path, content)


@contextlib.contextmanager
def cache_lock(path: Path) -> Iterator[None]:
    """Lets one process at a time fill a cache file. In a read-only cache, each works by itself."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(FileLock(f"{path}.lock"))
        yield


def move_durably(moves: Mapping[Path, Path]) -> None:
    """Renames each source to its target, in order.

    All are flushed to disk first, or a power cut could leave a new name on an empty file.
    """
    for source, target in moves.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        with source.open("rb") as file:
            os.fsync(file.fileno())
    for source, target in moves.items():
        source.replace(target)
