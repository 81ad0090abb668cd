"""The output that moves the cameras' journals from Redis into the history."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.journal import JournalEntry
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.outputs.history.blocks import pack
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.outputs.history.rows import number_of
from tracklane.pipeline.outputs.history.writer import store_entries
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.journals import JournalReader
from tracklane.pipeline.transport.reader import Batch, Entry
from tracklane.pipeline.transport.statuses import decode_stored

log = logging.getLogger(__name__)

_STEP_SECONDS = 5.0
"""The time between two writes. Each costs the disk several pages, however little it holds."""
_SETTLING_SECONDS = 0.1
_SCAN_SECONDS = 60.0
_ENTRIES_PER_WRITE = 2000
_MIN_ENTRIES_PER_CAMERA = 20


class HistoryRecorder:
    """Stores each journal entry, and only then has Redis forget it. It is an `outputs.output.Output`."""

    name = "history"

    def __init__(self, client: RedisClient, settings: OutputSettings, takes_strays: bool) -> None:
        """With `takes_strays`, it also stores what is left of cameras that were removed before it started."""
        self._history = History(settings.history_location or "")
        self.has_caught_up = False
        """Whether the journals have ever been emptied."""
        self.stopped = threading.Event()
        """Set once `finish` is over, however it went."""
        self._journals = JournalReader(client)
        self._names: set[str] = set()
        """The cameras whose journals are read. Their last entries may come after they have been removed."""
        self._unconfirmed: Batch = {}
        self.rival = ""
        """Another history that the journals are going to, if there is one. They must not be split."""
        self.takes_strays = takes_strays
        self._next_scan = -math.inf
        self._has_appearances = False

    def step(self, cameras: Mapping[str, Camera]) -> float:
        if self.rival and not self._unconfirmed:
            raise UserError(
                f"An earlier outputs worker keeps the history at {self.rival}, so this one keeps none. "
                "Give them all the same PostgreSQL URL."
            )
        self._names.update(cameras)
        if self.takes_strays and time.monotonic() >= self._next_scan:
            self._names = set(cameras) | self._journals.stray_cameras()
            self._next_scan = time.monotonic() + _SCAN_SECONDS
        return 0.0 if self._move_batch() else _STEP_SECONDS

    def finish(self, cameras: Mapping[str, Camera]) -> None:
        with self._history, contextlib.ExitStack() as stack:
            stack.callback(self.stopped.set)
            stack.callback(self._journals.leave)
            self._names.update(cameras, self._journals.stray_cameras() if self.takes_strays else ())
            while not self.rival and ((has_more := self._move_batch()) or not self._journals.is_settled):
                time.sleep(0 if has_more else _SETTLING_SECONDS)
            if self._has_appearances:  # The upkeep would pack the last of them only in the next run.
                list(pack(self._history))

    def first_waiting(self, camera: str, run: str) -> float:
        """Returns the number of a run's first event that this has yet to store, or else infinity."""
        entries = self._journals.waiting(camera) if camera in self._names else ()
        events = (event for entry in _decoded(camera, entries) if entry.run == run for event in entry.events)
        return next(map(number_of, events), math.inf)

    def _move_batch(self) -> bool:
        """Stores one batch of entries. Returns whether more are probably waiting."""
        count = max(_MIN_ENTRIES_PER_CAMERA, _ENTRIES_PER_WRITE // max(len(self._names), 1))
        is_retry = bool(self._unconfirmed)
        batch = self._unconfirmed = self._unconfirmed or self._journals.read(self._names, count)
        if batch:
            with self._history.writing() as connection:
                for stream in sorted(batch):
                    entries = list(_decoded(stream.camera, batch[stream]))
                    store_entries(connection, stream.camera, entries)
                    self._has_appearances |= any(entry.appearances for entry in entries)
            self._journals.confirm(batch)
        self._unconfirmed = {}
        has_more = is_retry or any(len(entries) >= count for entries in batch.values())
        if not has_more and self._journals.is_settled:
            self.has_caught_up = True
        return has_more


def _decoded(camera: str, entries: Iterable[Entry]) -> Iterator[JournalEntry]:
    for entry in entries:
        try:
            if entry.data:
                yield decode_stored(entry.data, JournalEntry)
        except msgspec.DecodeError as error:
            log.warning("An entry in the journal of %s is damaged, and is left out: %s.", camera, error)
