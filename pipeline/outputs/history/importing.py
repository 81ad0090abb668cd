"""Takes events that never were in a journal into a history: those in files, or from before there was one."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Sequence

import msgspec
from sqlalchemy import Connection, select

from tracklane.pipeline.domain.cameras import MIN_FPS, STATE_FORMAT
from tracklane.pipeline.domain.journal import JournalEntry, Span
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.outputs.history.database import History, lock_camera
from tracklane.pipeline.outputs.history.rows import number_of
from tracklane.pipeline.outputs.history.schema import runs
from tracklane.pipeline.outputs.history.writer import store_entries

_EVENTS_PER_WRITE = 10_000
_UNWATCHED_AFTER = "camera_offline", "camera_degraded", "source_ended"
_MILLISECOND = 0.001
_TRACKS_IN_FINGERPRINT = 3
_MAX_QUIET_SECONDS = 31 * 86_400


class WatchedTimes:
    """Infers from one run's events when its camera was watched. A crash is taken to follow the last event."""

    def __init__(self) -> None:
        self._start: float | None = None
        self._end = -math.inf
        self._frame = 0
        self._has_begun = False

    def add(self, events: Iterable[EventMessage]) -> list[Span]:
        """Takes further events in order. Returns the spans that they end, and the open one so far."""
        spans = []
        for event in events:
            is_online = event.type == "camera_online" or not self._has_begun
            self._has_begun = True
            gap = event.time - self._end
            if is_online or gap < -2 * _MILLISECOND or (gap > 1 / MIN_FPS and self._is_jump(event, gap)):
                spans += self._open_span()
                self._start = event.time if is_online or self._start is not None else None
            self._end, self._frame = event.time + _MILLISECOND, event.frame
            if event.type in _UNWATCHED_AFTER:
                spans += self._open_span()
                self._start = None
        return spans + self._open_span()

    def _is_jump(self, event: EventMessage, gap: float) -> bool:
        """Returns whether the frames since the last event cannot fill a gap, as when the clock was set."""
        return gap > _MAX_QUIET_SECONDS or 0 < event.frame - self._frame < gap * MIN_FPS - 1

    def _open_span(self) -> list[Span]:
        return [] if self._start is None else [Span(self._start, self._end)]


def import_events(
    history: History,
    events: Iterable[EventMessage],
    journal_start: Callable[[str, str], float] = lambda _camera, _run: math.inf,
) -> None:
    """Stores events that are in their published order, unless the history has had them.

    `journal_start` gives the number from which a camera's run is left to the journal, which knows more.
    """
    for (camera, run), of_run in itertools.groupby(events, key=lambda event: (event.camera, event.run)):
        watched, template = WatchedTimes(), None
        while chunk := list(itertools.islice(of_run, _EVENTS_PER_WRITE)):
            template = template or describe_run(chunk)
            # In this order, an entry that leaves the journal meanwhile is found in the history.
            journaled = journal_start(camera, run)
            with history.writing() as connection:
                lock_camera(connection, camera)
                low, high = missing_numbers(connection, camera, run)
                early = [event for event in chunk if number_of(event) < min(high, journaled)]
                spans = watched.add(early)
                if new := [event for event in early if number_of(event) > low]:
                    entry = msgspec.structs.replace(template, events=new, watched=spans)
                    store_entries(connection, camera, [entry])
                if len(early) < len(chunk) and high < math.inf:  # Nothing is missing any more.
                    done = runs.update().where(runs.c.camera == camera, runs.c.name == run)
                    connection.execute(done, {"imported_number": high})
            if len(early) < len(chunk):
                break


def missing_numbers(connection: Connection, camera: str, run: str) -> tuple[float, float]:
    """Returns the two event numbers between which a run's events have never been stored."""
    numbers = select(runs.c.imported_number, runs.c.first_number)
    low, high = connection.execute(numbers.where(runs.c.camera == camera, runs.c.name == run)).first() or (
        0,
        0,
    )
    return low or 0, high or math.inf


def describe_run(events: Sequence[EventMessage]) -> JournalEntry:
    """Returns an empty entry for a run, with what its first events show about the kind of its source."""
    first = events[0]
    lead = int(first.run, 36) / 1e6 - first.time  # A run's name is the time when it began.
    is_undated = first.frame == 0 and abs(lead) <= _MILLISECOND
    is_live = lead < 1 and not is_undated
    # The same video and model give the same first tracks on every run.
    starts = ((event.frame, event.box) for event in events if event.type == "track_started" and event.box)
    firsts = list(itertools.islice(starts, _TRACKS_IN_FINGERPRINT))
    return JournalEntry(
        format=STATE_FORMAT,
        run=first.run,
        live=is_live,
        origin=None if is_live else first.time,
        dated=not is_undated,
        footage=f"events-{zlib.crc32(msgspec.json.encode(firsts))}" if is_undated and firsts else "",
    )
