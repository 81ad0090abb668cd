"""The output that does the history's slow chores: taking in earlier results, deleting and packing."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.outputs.event_log import all_event_files, read_file
from tracklane.pipeline.outputs.history.blocks import pack
from tracklane.pipeline.outputs.history.database import History, HistoryUnavailable
from tracklane.pipeline.outputs.history.importing import import_events, missing_numbers
from tracklane.pipeline.outputs.history.recorder import HistoryRecorder
from tracklane.pipeline.outputs.history.retention import trim
from tracklane.pipeline.outputs.history.rows import number_of
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.reader import ResultReader, Topic, decode_event

log = logging.getLogger(__name__)

_TRIM_SECONDS = 600.0
_WAIT_SECONDS = 0.5


class HistoryUpkeep:
    """Imports once what the history has missed, and trims and packs it now and then. It is an `Output`."""

    name = "history upkeep"

    def __init__(self, client: RedisClient, settings: OutputSettings, recorder: HistoryRecorder) -> None:
        """It lets the `recorder` catch up first, since the journals know more than the events alone do."""
        self._history = History(settings.history_location or "")
        self._reader = ResultReader(client)
        self._settings, self._recorder = settings, recorder
        self._started = time.time()
        self._has_imported = False
        self._trimming: Iterator[None] | None = None

    def step(self, cameras: Mapping[str, Camera]) -> float:
        if not self._recorder.has_caught_up:
            return _WAIT_SECONDS
        self._import()
        trimming = self._trimming or itertools.chain(
            trim(self._history, self._settings.history, time.time()), pack(self._history)
        )
        self._trimming = None  # One that raises an error cannot go on.
        for _ in trimming:
            self._trimming = trimming
            return 0.0
        return _TRIM_SECONDS

    def finish(self, cameras: Mapping[str, Camera]) -> None:
        with self._history:
            if not self._has_imported:
                self._recorder.stopped.wait()
                self.step(cameras)

    def _import(self) -> None:
        if self._has_imported:
            return
        done: list[Path] = []
        # A file may be set aside under a new name between the listing and the reading.
        while (paths := self._event_files()) != done:
            for path in (done := paths):
                with self._passing_over_damage():
                    self._import_unless_known(read_file(path))
        for camera in self._reader.stored_cameras(Topic.EVENTS) if self._recorder.takes_strays else ():
            with self._passing_over_damage():
                entries = self._reader.forwards(Topic.EVENTS.stream(camera))
                import_events(
                    self._history, (decode_event(each.data) for each in entries), self._journal_start
                )
        self._has_imported = True

    def _event_files(self) -> list[Path]:
        folder = Path(self._settings.out or "")
        return all_event_files(folder) if self._settings.out and folder.is_dir() else []

    def _import_unless_known(self, events: Iterator[EventMessage]) -> None:
        """Imports a file of one run's events. Most are known from their first line, and are not read."""
        if first := next(events, None):
            with self._history.writing() as connection:
                low, high = missing_numbers(connection, first.camera, first.run)
            if max(low, number_of(first)) < high:
                import_events(self._history, itertools.chain([first], events), self._journal_start)

    def _journal_start(self, camera: str, run: str) -> float:
        """Returns the number from which a run's events are in the journal, or are of a later tracker."""
        return min(1e6 * self._started, self._recorder.first_waiting(camera, run))

    @contextlib.contextmanager
    def _passing_over_damage(self) -> Iterator[None]:
        try:
            yield
        except HistoryUnavailable:
            raise
        except (UserError, OSError, ValueError, msgspec.DecodeError) as error:
            log.warning("Some earlier events are not taken into the history: %s", error)
