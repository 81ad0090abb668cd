"""Keeps a live source's packets coming, through whatever happens to its connection."""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.sources import kind_of, readings
from tracklane.pipeline.domain.status import Place
from tracklane.pipeline.video import network
from tracklane.pipeline.video.clips import Clip, clips_of
from tracklane.pipeline.video.connection import Arrival, CameraConnection, Connection, End, LocalConnection
from tracklane.pipeline.video.diagnosis import no_answer
from tracklane.pipeline.video.errors import StillWaiting, VideoError
from tracklane.pipeline.video.logins import Logins
from tracklane.pipeline.video.network import Address

REDIAL_SECONDS = 1.5
"""Between attempts. One that hangs does not hold up the next, so a camera that is back is found at once."""
STALL_SECONDS = 2.5
"""A connection that is silent so long gets a rival. It gives way if only that brings packets."""
SNAPSHOT_FPS = 5.0
"""How often a snapshot URL is fetched, unless the camera has an `fps`."""
_MIN_SNAPSHOT_FPS = 0.5
"""Less would look like a stall."""
_HEAD_START_SECONDS = 0.2
_MAX_HANDSHAKES = 3
"""At a time, lest a slow camera be kept busy with them."""
_MAX_UNWATCHED = 6
"""Connections. They cost far less, but a camera can keep one that we have closed waiting for ever."""
_TICK_SECONDS = 0.5


class Receiver:
    """Yields packets until it is stopped, and an error in their place each time that the source fails."""

    def __init__(self, camera: Camera, stop: threading.Event, place: Place | None = None) -> None:
        """Files go on from `place`."""
        self._camera, self._stop, self._place = camera, stop, place
        self._queue: queue.SimpleQueue[Arrival | End] = queue.SimpleQueue()
        self._clips: deque[Clip] = deque()
        self._logins: Logins | None = None
        """Of a camera on the network."""
        self._open: list[Connection] = []
        self._unwatched: list[Connection] = []
        self._current: Connection | None = None
        self._dial_at = self._last_arrival = self._last_heard = 0.0
        self._packets = 0

    def __iter__(self) -> Iterator[Arrival | UserError]:
        try:
            while not self._stop.is_set():
                if self._queue.empty() and time.monotonic() >= self._dial_at and self._may_dial():
                    yield from self._note_silence()
                    try:
                        self._dial()
                    except UserError as error:
                        yield error
                left = self._dial_at - time.monotonic()
                try:
                    item = self._queue.get(timeout=left if 0 < left < _TICK_SECONDS else _TICK_SECONDS)
                except queue.Empty:
                    continue
                if not item.connection.closed.is_set():
                    yield from self._arrive(item) if isinstance(item, Arrival) else self._end(*item)
        finally:
            for connection in self._open:
                connection.closed.set()

    def hang_up(self, connection: Connection, reason: str) -> None:
        self._queue.put(End(connection, VideoError(reason)))

    def _may_dial(self) -> bool:
        return not self._open or (bool(self._logins) and not any(each.paced for each in self._open))

    def _note_silence(self) -> Iterator[UserError]:
        """Gives up a stream that has stopped. A handshake is only reported at first, as it may be slow."""
        for connection in self._open:
            silence = time.monotonic() - max(connection.dialled, connection.last_heard)
            patience = network.TIMEOUT_SECONDS if connection.last_heard else network.HANDSHAKE_SECONDS
            if silence > patience:
                self.hang_up(connection, no_answer(patience))
            elif silence > network.TIMEOUT_SECONDS and not connection.overdue:
                connection.overdue = True
                yield StillWaiting(no_answer(network.TIMEOUT_SECONDS))

    def _dial(self) -> None:
        self._dial_at = time.monotonic() + REDIAL_SECONDS
        spellings = readings(self._camera.source)
        on_network = kind_of(spellings[0]).on_network
        if connection := self._to_camera(spellings) if on_network else self._to_next_clip(spellings[0]):
            self._open.append(connection)
            connection.start()

    def _to_camera(self, spellings: list[str]) -> Connection | None:
        self._logins = self._logins or Logins(self._camera.name, spellings)
        if not self._open:
            self._logins.check()
        handshakes = sum(not (each.last_heard or each.knocking) for each in self._open)
        if handshakes >= _MAX_HANDSHAKES:
            return None
        # While one hangs, another is begun only if the camera answers at all.
        knock = Address.of(spellings[0]) if handshakes else None
        self._unwatched = [each for each in self._unwatched if each.is_alive()]
        watched = sum(not each.knocking for each in self._unwatched) >= _MAX_UNWATCHED
        snapshot_fps = max(self._camera.options.fps or SNAPSHOT_FPS, _MIN_SNAPSHOT_FPS)
        connection = CameraConnection(self._queue, self._logins, knock, watched, snapshot_fps)
        if not watched:
            self._unwatched.append(connection)
        return connection

    def _to_next_clip(self, location: str) -> Connection:
        self._clips = self._clips or deque(clips_of(location, self._camera.options.fps, timed=False))
        after = None
        if self._place and self._place[0] in (clip.name for clip in self._clips):
            name, after = self._place
            while self._clips[0].name != name:
                self._clips.popleft()
        self._place = None
        return LocalConnection(self._queue, self._clips.popleft(), after)

    def _arrive(self, arrival: Arrival) -> Iterator[Arrival | UserError]:
        gap = min(arrival.time - self._last_arrival, network.TIMEOUT_SECONDS)  # The clock may have been set.
        if arrival.connection is not self._current:
            if stalled := self._current:
                time.sleep(_HEAD_START_SECONDS)
                if stalled.last_heard > self._last_heard:
                    self._close(arrival.connection)
                    return
            self._current, self._packets = arrival.connection, 0
            gap = 0
            if stalled:
                yield VideoError("the stream stalled")
        for other in [each for each in self._open if each is not self._current]:
            self._close(other)
        self._last_arrival, self._last_heard = arrival.time, arrival.connection.last_heard
        self._packets += bool(arrival.packet.size)
        self._dial_at = time.monotonic() + max(STALL_SECONDS, 2 * gap)  # Some cameras are that slow.
        yield arrival

    def _end(self, connection: Connection, error: Exception | None) -> Iterator[UserError]:
        # While an earlier attempt is likely to succeed, a later one's failure says nothing.
        decisive = all(each.overdue for each in self._open[: self._open.index(connection)])
        was_current = connection is self._current
        self._close(connection)
        if not isinstance(error, UserError | None):
            raise error
        if not error and connection.finite and ((was_current and self._packets) or connection.after):
            self._dial_at = -math.inf
            return
        if was_current or self._clips:
            self._dial_at = min(self._dial_at, time.monotonic() + REDIAL_SECONDS / 3)
        if decisive:  # A connection that is cut ends like a file.
            yield error or VideoError("it holds no frames" if connection.finite else "the stream ended")

    def _close(self, connection: Connection) -> None:
        connection.closed.set()
        self._open.remove(connection)
        if connection is self._current:
            self._current = None
