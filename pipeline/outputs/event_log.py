"""Reads back events from the files of `--out`."""

import contextlib
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PosixPath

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


_Place = tuple[str, int, int]
"""Where an event stands: its camera, the start time of its run, and its number."""
_NOWHERE: _Place = "", 0, 0


class _ListedPath(PosixPath):
    """A path that remembers its file's first event, by which the file is found again if it is renamed."""

    start = _NOWHERE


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
    return [*_in_order({file.resolve(): file for file in files}.values())]


def all_event_files(folder: Path) -> list[Path]:
    """Every file of events in a folder, be it rotated or set aside, in the order of each camera's events."""
    return [*_in_order(_listed(folder))]


def read_file(path: Path) -> Iterator[EventMessage]:
    """The events in a file. Half a line at its end is passed over, since a run may still be writing it.

    If this module listed the file and it has since been rotated or set aside, its events are still found.
    """
    events = _events_in(path)
    first = list(itertools.islice(events, 1))
    start = path.start if isinstance(path, _ListedPath) else _NOWHERE
    if start in (_NOWHERE, _place_of(first)):
        yield from itertools.chain(first, events)
        return
    for other in _in_order(each for each in _listed(path.parent) if each.name.startswith(path.name)):
        if other.start[:2] == start[:2] and other.start >= start:
            yield from read_file(other)


def _events_in(path: Path) -> Iterator[EventMessage]:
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
    if not path.name.endswith(_SUFFIX) or (start := _start_of(path)) == _NOWHERE:
        return []
    others = (each for each in _listed(path.parent) if each.name.startswith(f"{path.name}-"))
    return [each for each in others if _start_of(each)[:2] == start[:2]]


def _start_of(path: Path) -> _Place:
    """The place of a file's first event. A faulty file has none, and reading it in full tells the fault."""
    with contextlib.suppress(UserError, OSError):
        return _place_of(_events_in(path))
    return _NOWHERE


def _place_of(events: Iterable[EventMessage]) -> _Place:
    """The place of the first of these events."""
    with contextlib.suppress(ValueError):
        for first in events:
            return first.camera, *MessageKey(first.run, first.frame, first.event_id).order
    return _NOWHERE


def _in_order(paths: Iterable[Path]) -> list[_ListedPath]:
    """Sorts files by their first events. Their names do not tell the order."""
    listed = [_ListedPath(path) for path in paths]
    for path in listed:
        path.start = _start_of(path)
    return sorted(listed, key=lambda path: path.start)
