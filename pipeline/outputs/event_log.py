"""Reads back events, from the files of `--out` or from Redis."""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.results import last_status

_SUFFIX = ".events.jsonl"
_ENTRIES_PER_READ = 5000
_LATEST_TIME = 10**11
_decode = msgspec.json.Decoder(EventMessage).decode


def event_files(paths: Iterable[Path]) -> list[Path]:
    """Each once. A folder stands for its `NAME.events.jsonl`."""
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


def read_file(path: Path) -> Iterator[EventMessage]:
    """Half a line at its end is one that a run is still writing."""
    with path.open("rb") as file:
        wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with path.open(encoding="utf-16" if wide else "utf-8-sig", errors="replace") as text:
        for number, line in enumerate(text, 1):
            try:
                if line.strip():
                    event = _decode(line)
                    if not 0 <= event.time < _LATEST_TIME:
                        raise msgspec.DecodeError("its time is out of range")
                    yield event
            except msgspec.DecodeError as error:
                if line.endswith("\n") or number == 1:
                    raise UserError(
                        f"Line {number} of {path} is not an event of Tracklane's: {error}."
                    ) from None


def read_stored(client: RedisClient, camera: str) -> Iterator[EventMessage]:
    """Of a recording that was run several times, only the last run's."""
    status, after = last_status(client, camera), b"0-0"
    while entries := client.xrange(keys.events(camera), b"(" + after, count=_ENTRIES_PER_READ):
        after = entries[-1][0]
        events = (_decode(fields[b"data"]) for _, fields in entries)
        yield from (event for event in events if not status or status.live or event.run == status.run)


def is_trimmed(client: RedisClient, camera: str) -> bool:
    """Events that `read_stored` would have given are gone."""
    status, facts = last_status(client, camera), client.xinfo_stream(keys.events(camera))
    if not facts["length"] or facts["entries-added"] == facts["length"]:
        return False
    return not status or status.live or _decode(facts["first-entry"][1][b"data"]).run == status.run
