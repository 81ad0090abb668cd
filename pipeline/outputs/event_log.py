"""Reads back events from the files of `--out`."""

import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from tracklane.engines.errors import UserError
from tracklane.engines.text import encoding_of
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.outputs.file_names import STAMP, SUFFIXES, compressed_path
from tracklane.pipeline.outputs.json_lines import MessageKey
from tracklane.pipeline.transport.reader import Topic, decode_event

_SUFFIX = SUFFIXES[Topic.EVENTS]
_ANY_EVENT_FILE = re.compile(rf".*{re.escape(_SUFFIX)}(\.\d+|-{STAMP})?(\.gz)?", re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_UNIX_SECONDS = 10**11


def event_files(paths: Iterable[Path]) -> list[Path]:
    """The files that these paths name, each once, in the order of each camera's events.

    A folder stands for `all_event_files` in it, and `NAME.events.jsonl` also for its run's earlier parts.
    """
    files = []
    for path in paths:
        found = _listed(path) if path.is_dir() else [*_earlier_parts(path), path]
        if not found:
            raise UserError(
                f"{path} holds no NAME{_SUFFIX}. To count in recordings, first give them to "
                "`tracklane run` with --line and --out DIR, then report on DIR."
            )
        files += found
    return _in_order({file.resolve(): file for file in files}.values())


def all_event_files(folder: Path) -> list[Path]:
    """Every file of events in a folder, be it rotated or set aside, in the order of each camera's events."""
    return _in_order(_listed(folder))


def read_file(path: Path) -> Iterator[EventMessage]:
    """The events in a file. Half a line at its end is passed over, since a run may still be writing it."""
    for number, line in enumerate(_lines_of(path), 1):
        try:
            if line.strip():
                event = decode_event(line)
                if not 0 <= event.time < _MAX_UNIX_SECONDS:
                    raise msgspec.DecodeError("its time is out of range")
                yield event
        except msgspec.DecodeError as error:
            if line.endswith("\n") or number == 1:
                raise UserError(f"Line {number} of {path} is not an event of Tracklane's: {error}.") from None


def _lines_of(path: Path) -> Iterator[str]:
    """Yields the lines of a file, which may be compressed, or have been since it was listed."""
    if not path.exists() and compressed_path(path).exists():
        path = compressed_path(path)
    with path.open("rb") as stored:
        file = gzip.GzipFile(fileobj=stored) if stored.peek().startswith(_GZIP_MAGIC) else stored
        try:
            yield from io.TextIOWrapper(file, encoding_of(file.peek(4)[:4]), errors="replace")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{path} is damaged: {error}.") from None


def _listed(folder: Path) -> list[Path]:
    """The files of events in a folder. Of one that is there both plain and compressed, only the plain one."""
    paths = {each for each in folder.iterdir() if _ANY_EVENT_FILE.fullmatch(each.name)}
    return sorted(paths - set(map(compressed_path, paths)))


def _earlier_parts(path: Path) -> list[Path]:
    """The files that were rotated out of a current file during its run."""
    if not path.name.endswith(_SUFFIX) or not (first := _first_event(path)):
        return []
    others = (each for each in _listed(path.parent) if each.name.startswith(f"{path.name}-"))
    return [each for each in others if (event := _first_event(each)) and event.run == first.run]


def _first_event(path: Path) -> EventMessage | None:
    """A file's first event, or None if it is empty or faulty. Reading it in full tells the fault."""
    with contextlib.suppress(UserError, OSError):
        return next(read_file(path), None)
    return None


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """Sorts files by their first events: by camera, run and number. Their names do not tell."""

    def place(path: Path) -> tuple[str, tuple[int, int]]:
        with contextlib.suppress(ValueError):
            if first := _first_event(path):
                return first.camera, MessageKey(first.run, first.frame, first.event_id).order
        return "", (0, 0)

    return sorted(paths, key=place)
