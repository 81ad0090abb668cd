"""Opens the histories, folders, files and Redis that a report reads."""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.runs import Run, Source
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.outputs import HISTORY_FILE
from tracklane.pipeline.outputs.event_log import all_event_files, event_files, read_file
from tracklane.pipeline.outputs.history.database import is_url
from tracklane.pipeline.outputs.history.read_only import read_only
from tracklane.pipeline.outputs.history.reading import HistorySource
from tracklane.pipeline.outputs.reports.event_source import FIRST_EVENTS, EventSource, describe
from tracklane.pipeline.outputs.reports.request import Request
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.reader import ResultReader, Topic, decode_event
from tracklane.pipeline.transport.statuses import last_status

_SQLITE_HEADER = b"SQLite format 3\0"
_LAG_MS = 60_000
"""How far a camera's file may be ahead of its history before the history is taken to have stopped."""
_TAIL_BYTES = 16_384


class Sources(contextlib.ExitStack):
    """The sources of one report. They can be read until its context ends."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self.opened: list[Source] = []
        self.folders: list[Path] = []
        """Where the sources' evidence would be."""
        self._request = request

    def add_history(self, location: str) -> None:
        """Adds the history at a URL or path."""
        self.opened.append(HistorySource(self.enter_context(read_only(location))))
        if not is_url(location):
            self.folders.append(Path(location).parent)

    def add_paths(self, paths: Iterable[Path], use_histories: bool = True) -> None:
        """Adds `--out` folders, histories' files and files of events."""
        files = []
        for path in {path.resolve(): path for path in paths}.values():
            if path.is_dir():
                self._add_folder(path, use_histories)
            elif _is_sqlite(path):
                self.add_history(str(path))
            else:
                files.append(path)
        self._add_files(event_files(files), known=())

    def add_redis(self, client: RedisClient) -> None:
        """Adds the events that Redis still has, also of cameras that have been removed."""
        reader, source = ResultReader(client), EventSource(self._request.studies, self._request.by)
        oldest = {}
        for camera in filter(self._request.wants, reader.stored_cameras(Topic.EVENTS)):
            stream = Topic.EVENTS.stream(camera)
            entries = reader.forwards(stream)
            if first := next(entries, None):
                source.add(decode_event(entry.data) for entry in itertools.chain([first], entries))
                if reader.oldest_after_trimming(stream):
                    oldest[camera] = decode_event(first.data).run
        self.opened.append(source.finish())
        for run in source.runs:
            status = last_status(client, run.camera)
            if status and status.run == run.name:
                run.live = status.live
            if oldest.get(run.camera) == run.name:
                # Without its first events, nothing shows whether a later run was of the same recording.
                may_be_repeated = status and not status.live and status.run != run.name
                gone = (
                    run.extent if may_be_repeated else Spans.between(run.extent.start, run.extent.start + 1)
                )
                run.trimmed_counts = run.trimmed_events = gone

    def _add_folder(self, folder: Path, use_history: bool) -> None:
        files, history = all_event_files(folder), folder / HISTORY_FILE
        has_history = use_history and history.is_file() and history.stat().st_size > 0
        if not files and not has_history:
            raise UserError(
                f"{folder} holds no {HISTORY_FILE} and no NAME.events.jsonl. To count in recordings, first "
                "give them to `tracklane run` with --line and --out DIR, then report on DIR."
            )
        self.folders.append(folder)
        if has_history:
            self.add_history(str(history))
        self._add_files(files, known=self.opened[-1].runs if has_history else ())

    def _add_files(self, files: Iterable[Path], known: Sequence[Run]) -> None:
        """Adds files that are in the order of their events, except those that the `known` runs hold."""
        stored = {(run.camera, run.name): run for run in known}
        by_run = defaultdict[tuple[str, str], dict[Path, EventMessage]](dict)
        for path in files:
            if first := next(read_file(path), None):
                by_run[first.camera, first.run][path] = first
        source = EventSource(self._request.studies, self._request.by)
        for key, firsts in by_run.items():
            paths = list(firsts)
            if run := stored.get(key):
                if not run.dated:
                    run.event_footage = describe(
                        list(itertools.islice(read_file(paths[0]), FIRST_EVENTS))
                    ).footage
                edges = [*firsts.values(), _last_event(paths[-1]) or firsts[paths[-1]]]
                paths = [
                    path
                    for path, *ends in zip(paths, edges, edges[1:], strict=False)
                    if not _holds(run, ends)
                ]
            for path in paths:
                source.add(self._wanted(read_file(path)))
        self.opened.append(source.finish())

    def _wanted(self, events: Iterator[EventMessage]) -> Iterator[EventMessage]:
        cameras = self._request.cameras
        return (event for event in events if event.camera in cameras) if cameras else events


def _holds(run: Run, events: Iterable[EventMessage]) -> bool:
    """Returns whether a history's run reaches to these events. It may have gone on without a history."""
    if not run.live and not run.extent:  # Its footage was run again.
        return True
    stored = run.extent | run.trimmed_counts
    return all(stored.start - _LAG_MS <= 1000 * event.time <= stored.end + _LAG_MS for event in events)


def _last_event(path: Path) -> EventMessage | None:
    """Returns the event on a file's last whole line, unless the file is compressed or damaged."""
    with path.open("rb") as file, contextlib.suppress(msgspec.DecodeError, UnicodeError, IndexError):
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return decode_event(file.read().split(b"\n")[-2])
    return None


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
