"""The output that delivers one rule's alerts to one destination, each at least once."""

import contextlib
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import plain_label
from tracklane.pipeline.domain.alerts import DeliveryCounts, Destination
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.evidence import EvidenceSettings
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.outputs.alerts.backoff import Backoff
from tracklane.pipeline.outputs.alerts.sender import Alert, Refused, Rejected, Sender, SendFailed
from tracklane.pipeline.outputs.evidence.paths import snapshot_path
from tracklane.pipeline.transport.alerts import AlertFeed
from tracklane.pipeline.transport.connection import REDIS_ERRORS, RedisClient
from tracklane.pipeline.transport.reader import Batch, Entry, Stream, decode_event, each_entry

log = logging.getLogger(__name__)

_READ_SECONDS = 0.25
_POLL_SECONDS = 0.05
"""The pause while a picture is awaited, and between reads that cannot block."""
_PICTURE_SECONDS = 5.0
"""For how long after an event was published its snapshot is awaited."""
_REFUSALS = 3
"""How often an alert must be refused before it may be given up."""
_MAX_AHEAD = 100
"""How many later alerts are tried, to tell a refused alert from a destination that refuses all."""
_LAST_TRY_SECONDS = 5.0
"""For how long a stopping worker goes on delivering, if there will be another to do the rest."""
_PATIENCE_SECONDS = 20.0
"""For how long a destination may fail before a run of recordings ends without it."""


@dataclass
class _Waiting:
    """An alert that has been read from Redis, and is neither delivered nor given up."""

    stream: Stream
    entry: Entry
    event: EventMessage
    picture: Path | None = None
    picture_deadline: float = 0.0
    refusals: int = 0
    was_overtaken: bool = False
    """Whether the destination has taken a later alert since it refused this one."""


class AlertDelivery:
    """Sends the events that match a rule, in order, and only then acknowledges them. It is an `Output`."""

    def __init__(
        self,
        client: RedisClient,
        destination: Destination,
        sender: Sender,
        folder: Path,
        since: int,
        is_lasting: bool,
    ) -> None:
        """Events from before `since`, in microseconds on Redis's clock, are sent only as part of a backlog.

        `folder` holds the evidence. `is_lasting` is false in a run of recordings, which has no successor
        and leaves other cameras alone.
        """
        self.name = destination.name
        self.counts = DeliveryCounts(destination.group)
        self._rule, self._sender, self._folder = destination.rule, sender, folder
        self._since, self._is_lasting, self._takes_strays = since, is_lasting, is_lasting
        self._feed = AlertFeed(client, destination.group)
        self._backoff = Backoff()
        self._cameras: Mapping[str, Camera] = {}
        self._evidence: dict[str, EvidenceSettings | None] = {}
        self._starts: Mapping[str, int] = {}
        self._queue: list[_Waiting] = []
        self._turn = 0
        """The index of the next alert to try. It passes the first only while the destination refuses them."""
        self._is_drained = False
        self._worked_at = time.monotonic()

    def step(self, cameras: Mapping[str, Camera]) -> float:
        return self._step(cameras, _READ_SECONDS)

    def finish(self, cameras: Mapping[str, Camera]) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._feed.leave)
            stack.callback(self._sender.close)
            self._is_drained = False
            if self._is_lasting:
                self._finish_soon(cameras)
            else:
                self._finish_all(cameras)

    def _finish_soon(self, cameras: Mapping[str, Camera]) -> None:
        deadline = time.monotonic() + _LAST_TRY_SECONDS
        while not self._is_drained and time.monotonic() < deadline:
            time.sleep(self._step(cameras, 0.0))

    def _finish_all(self, cameras: Mapping[str, Camera]) -> None:
        while not self._is_drained:
            try:
                time.sleep(self._step(cameras, 0.0))
            except UserError:
                if not self.counts.is_busy:
                    raise
                time.sleep(_POLL_SECONDS)

    def _step(self, cameras: Mapping[str, Camera], wait: float) -> float:
        try:
            pause = self._deliver_next(cameras, wait)
            self._worked_at = time.monotonic()
            return pause
        finally:
            has_patience = time.monotonic() - self._worked_at < _PATIENCE_SECONDS
            self.counts.is_busy = has_patience and not self._is_drained

    def _deliver_next(self, cameras: Mapping[str, Camera], wait: float) -> float:
        self._follow(cameras)
        self._backoff.check()
        began = time.monotonic()
        if self._turn >= len(self._queue):
            self._sender.keep_alive()
            found = len(self._queue) < _MAX_AHEAD and self._read(wait)
            while found and self._turn == len(self._queue) > 0:
                found = self._read(wait)
            self._is_drained = not (found or self._queue) and self._feed.is_settled
            if not self._queue:
                is_idle = not found and (wait or not self._is_drained)
                return max(0.0, began + _POLL_SECONDS - time.monotonic()) if is_idle else 0.0
            self._turn %= len(self._queue)
        waiting = self._queue[self._turn]
        has_picture = bool(waiting.picture and waiting.picture.exists())
        if not has_picture and began < waiting.picture_deadline:
            return _POLL_SECONDS
        self._send(
            waiting, Alert(waiting.event, waiting.entry.data, waiting.picture if has_picture else None)
        )
        return 0.0

    def _follow(self, cameras: Mapping[str, Camera]) -> None:
        if self._takes_strays:
            self._feed.take_strays()
            self._takes_strays = False
        if cameras is not self._cameras:
            covered = {name: camera for name, camera in cameras.items() if self._rule.when.covers(name)}
            self._cameras = cameras
            self._evidence |= {name: camera.options.evidence for name, camera in covered.items()}
            self._starts = {name: max(self._since, camera.added) for name, camera in covered.items()}
        self._feed.follow(self._starts)
        if lost := self._feed.take_lost():
            self.counts.lost += lost
            log.warning("The %s has missed %d events, which Redis no longer keeps.", self.name, lost)

    def _read(self, wait: float) -> bool:
        """Queues the alerts among the next events. Returns whether there were any events."""
        batch = self._feed.read(wait, holding=bool(self._queue))
        due = self._matching(batch)
        if self._rule.cooldown and due:
            try:
                claims = self._feed.claim([each.event for each in due], self._rule.cooldown)
            except REDIS_ERRORS:
                self._feed.read_again()
                raise
            due = [each for each, is_claimed in zip(due, claims, strict=True) if is_claimed]
        self._queue += due
        queued = {(each.stream, each.entry.id) for each in due}
        for stream, entry in each_entry(batch):
            if (stream, entry.id) not in queued:
                self._feed.acknowledge(stream, entry)
        return bool(batch)

    def _matching(self, batch: Batch) -> list[_Waiting]:
        """Returns the events that meet the rule's condition, in the order of their publication."""
        found = []
        for stream, entry in each_entry(batch):
            try:
                event = decode_event(entry.data)
            except msgspec.DecodeError:  # It has been trimmed since it was first read.
                self.counts.lost += 1
                continue
            if self._rule.when.matches(event, event.label and plain_label(event.label)):
                found.append(waiting := _Waiting(stream, entry, event))
                evidence = self._evidence.get(stream.camera)
                if self._sender.takes_pictures and evidence and evidence.wants_snapshot(event):
                    age = max(0.0, time.time() - StreamId.parse(entry.id).seconds)
                    waiting.picture = snapshot_path(self._folder, stream.camera, event)
                    waiting.picture_deadline = time.monotonic() + _PICTURE_SECONDS - age
        return sorted(found, key=lambda each: StreamId.parse(each.entry.id))

    def _send(self, waiting: _Waiting, alert: Alert) -> None:
        try:
            self._sender.send(alert)
        except SendFailed as failure:
            waiting.refusals += isinstance(failure, Refused)
            is_hopeless = isinstance(failure, Refused) and waiting.refusals >= _REFUSALS
            if not (is_hopeless and (waiting.was_overtaken or isinstance(failure, Rejected))):
                self._turn += is_hopeless
                self._backoff.fail(f"The {self.name} is not delivered: {failure}.")
            if alert.picture:  # The fault may be in the picture alone.
                waiting.picture = None
                return
            self.counts.refused += 1
            event = waiting.event
            log.warning(
                "The %s gives up event %s of %s: %s.", self.name, event.event_id, event.camera, failure
            )
        else:
            self.counts.delivered += 1
            for earlier in self._queue[: self._turn]:
                earlier.was_overtaken = True
        self._feed.acknowledge(waiting.stream, waiting.entry)
        del self._queue[self._turn]
        self._turn = 0
        self._backoff.reset()
