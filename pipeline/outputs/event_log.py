"""Reads back events, from the files of `--out` or from Redis."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from tracklane.engines.errors import UserError
from tracklane.engines.text import encoding_of
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.outputs.result_files import SUFFIXES
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.reader import ResultReader, Topic, decode_event
from tracklane.pipeline.transport.statuses import last_status

_SUFFIX = SUFFIXES[Topic.EVENTS]
_ANY_EVENT_FILE = re.compile(rf"{re.escape(_SUFFIX)}(\.\d+)?\Z", re.IGNORECASE)
_MAX_UNIX_SECONDS = 10**11


def event_files(paths: Iterable[Path]) -> list[Path]:
    """The files that these paths name, each once. A folder stands for every `NAME.events.jsonl` in it."""
    files = []
    for path in paths:
        found = (
            sorted(each for each in path.iterdir() if each.name.lower().endswith(_SUFFIX))
            if path.is_dir()
            else [path]
        )
        if not found:
            raise UserError(
                f"{path} holds no NAME{_SUFFIX}. To count in recordings, first give them to "
                "`tracklane run` with --line and --out DIR, then report on DIR."
            )
        files += found
    return list({file.resolve(): file for file in files}.values())


def all_event_files(folder: Path) -> list[Path]:
    """Every file of events in a folder, including those of earlier runs that were set aside."""
    return sorted(each for each in folder.iterdir() if _ANY_EVENT_FILE.search(each.name))


def read_file(path: Path) -> Iterator[EventMessage]:
    """The events in a file. Half a line at its end is passed over, since a run may still be writing it."""
    with path.open("rb") as file:
        encoding = encoding_of(file.read(4))
    with path.open(encoding=encoding, errors="replace") as text:
        for number, line in enumerate(text, 1):
            try:
                if line.strip():
                    event = decode_event(line)
                    if not 0 <= event.time < _MAX_UNIX_SECONDS:
                        raise msgspec.DecodeError("its time is out of range")
                    yield event
            except msgspec.DecodeError as error:
                if line.endswith("\n") or number == 1:
                    raise UserError(
                        f"Line {number} of {path} is not an event of Tracklane's: {error}."
                    ) from None


class StoredEvents:
    """Iterates over a camera's events in Redis. For a recording, it yields only those of the latest run."""

    def __init__(self, client: RedisClient, camera: str) -> None:
        self._reader = ResultReader(client)
        self._stream = Topic.EVENTS.stream(camera)
        status = last_status(client, camera)
        self._only_run = status.run if status and not status.live else None

    def __iter__(self) -> Iterator[EventMessage]:
        events = (decode_event(entry.data) for entry in self._reader.forwards(self._stream))
        return filter(self._counts, events)

    def exist(self) -> bool:
        return self._reader.exists(self._stream)

    def are_trimmed(self) -> bool:
        """Whether Redis has trimmed away events that the iteration would otherwise yield."""
        oldest = self._reader.oldest_after_trimming(self._stream)
        return oldest is not None and self._counts(decode_event(oldest.data))

    def _counts(self, event: EventMessage) -> bool:
        """Whether an event is to be included, rather than being from a recording's earlier run."""
        return self._only_run in (None, event.run)
