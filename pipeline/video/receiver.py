"""Keeps a live source's packets coming, by reconnecting whenever its connection fails or stalls."""

import math
import queue
import threading
import time
from collections.abc import Iterator

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.sources import kind_of, readings
from tracklane.pipeline.domain.status import FilePosition
from tracklane.pipeline.video.connection import (
    CameraConnection,
    Connection,
    ConnectionEnded,
    LocalConnection,
    PacketQueue,
    ReceivedPacket,
)
from tracklane.pipeline.video.errors import StillWaiting, VideoError
from tracklane.pipeline.video.looping import ClipLoop
from tracklane.pipeline.video.network import timeouts
from tracklane.pipeline.video.network.address import Address
from tracklane.pipeline.video.network.logins import LoginThrottle

RECONNECT_SECONDS = 1.5
"""The time between attempts to connect."""
STALL_SECONDS = 2.5
"""After this much silence a second connection is opened. It takes over if the first stays silent."""
SNAPSHOT_FPS = 5.0
"""How many times a second a snapshot URL is fetched, unless the camera has an `fps`."""
_MIN_SNAPSHOT_FPS = 0.5
"""The lowest rate of snapshots. A lower one would look like a stall."""
_HEAD_START_SECONDS = 0.2
"""The grace period for a stalled connection to recover once its replacement has brought a packet."""
_MAX_HANDSHAKES = 3
"""How many handshakes may be under way at once, so that a slow camera is not kept busy with them."""
_MAX_WITHOUT_READ_TIMEOUT = 6
"""How many of a camera's connection threads may run without a read timeout at once.

Such a thread uses far less CPU, but a camera can keep it blocked for ever after we have closed it.
"""
_POLL_SECONDS = 0.5


class Receiver:
    """Yields a live source's packets until it is stopped, and an error each time that the source fails.

    An attempt to connect that hangs does not hold up the next, so a camera that is back is found at once.
    Several connections may therefore be open. The first to bring a packet is used, and the others are closed.
    """

    def __init__(self, camera: Camera, stop: threading.Event, resume_at: FilePosition | None = None) -> None:
        """Files that are looped as a camera resume after the frame at `resume_at`."""
        self._camera = camera
        self._stop = stop
        self._queue = PacketQueue()
        self._clips = ClipLoop(camera.name, camera.options.fps, resume_at)
        self._logins: LoginThrottle | None = None
        """Set only for a camera on the network."""
        self._open: list[Connection] = []
        """The connections that we have not closed, the oldest first."""
        self._without_read_timeout: list[Connection] = []
        self._current: Connection | None = None
        """The connection whose packets are yielded."""
        self._current_has_frames = False
        self._connect_at = 0.0
        """When to open the next connection, on the monotonic clock. Each packet puts it off."""
        self._last_arrival = 0.0
        """The arrival of the packet that was last yielded, in Unix seconds."""
        self._last_packet_time = 0.0
        """The current connection's `last_packet_time` when a packet was last yielded."""

    def __iter__(self) -> Iterator[ReceivedPacket | UserError]:
        try:
            while not self._stop.is_set():
                if self._queue.empty() and time.monotonic() >= self._connect_at and self._may_connect():
                    yield from self._check_timeouts()
                    try:
                        self._connect()
                    except UserError as error:
                        yield error
                left = self._connect_at - time.monotonic()
                try:
                    item = self._queue.get(timeout=left if 0 < left < _POLL_SECONDS else _POLL_SECONDS)
                except queue.Empty:
                    continue
                if item.connection.closed.is_set():
                    continue
                if isinstance(item, ReceivedPacket):
                    yield from self._on_packet(item)
                else:
                    yield from self._on_end(item.connection, item.error)
        finally:
            for connection in self._open:
                connection.closed.set()

    @property
    def is_drained(self) -> bool:
        """Whether every packet that has arrived has been yielded."""
        return self._queue.empty()

    def disconnect(self, connection: Connection, reason: str) -> None:
        """Ends a connection as if it had failed for `reason`. Another is then opened."""
        self._queue.put(ConnectionEnded(connection, VideoError(reason)))

    def _may_connect(self) -> bool:
        """Returns whether to open another connection. Only a camera that sends in real time gets several."""
        if not self._open:
            return True
        return self._logins is not None and not any(each.paced for each in self._open)

    def _check_timeouts(self) -> Iterator[UserError]:
        """Ends connections that have been silent for too long, and reports a slow handshake once."""
        for connection in self._open:
            silence = time.monotonic() - max(connection.created, connection.last_packet_time)
            limit = timeouts.SILENCE_SECONDS if connection.last_packet_time else timeouts.HANDSHAKE_SECONDS
            if silence > limit:
                self.disconnect(connection, timeouts.no_answer(limit))
            elif silence > timeouts.SILENCE_SECONDS and not connection.overdue:
                connection.overdue = True
                yield StillWaiting(timeouts.no_answer(timeouts.SILENCE_SECONDS))

    def _connect(self) -> None:
        """Starts a connection to the camera or the device, or to the next of the looped files."""
        self._connect_at = time.monotonic() + RECONNECT_SECONDS
        locations = readings(self._camera.source)
        if kind_of(locations[0]).on_network:
            connection = self._camera_connection(locations)
        else:
            clip, after = self._clips.next_clip(locations[0])
            connection = LocalConnection(self._queue, clip, after)
        if connection:
            self._open.append(connection)
            connection.start()

    def _camera_connection(self, urls: list[str]) -> Connection | None:
        """Returns a new connection, not yet started, or None while too many handshakes are under way."""
        if self._logins is None:
            self._logins = LoginThrottle(self._camera.name, urls)
        if not self._open:
            self._logins.check()
        handshakes = [each for each in self._open if not each.last_packet_time and not each.probing]
        if len(handshakes) >= _MAX_HANDSHAKES:
            return None
        self._without_read_timeout = [each for each in self._without_read_timeout if each.is_alive()]
        may_hang = [each for each in self._without_read_timeout if not each.probing]
        read_timeout = len(may_hang) >= _MAX_WITHOUT_READ_TIMEOUT
        connection = CameraConnection(
            self._queue,
            self._logins,
            # While one handshake hangs, another is begun only if the camera answers at all.
            probe_first=Address.of(urls[0]) if handshakes else None,
            read_timeout=read_timeout,
            snapshot_fps=max(self._camera.options.fps or SNAPSHOT_FPS, _MIN_SNAPSHOT_FPS),
        )
        if not read_timeout:
            self._without_read_timeout.append(connection)
        return connection

    def _on_packet(self, received: ReceivedPacket) -> Iterator[ReceivedPacket | UserError]:
        """Yields a packet, makes its connection the current one, and closes the others.

        If the packet is from a replacement and the stalled connection has recovered, the replacement is
        closed instead and the packet is dropped.
        """
        connection = received.connection
        # The gap is capped because the wall clock may have been set.
        gap = min(received.time - self._last_arrival, timeouts.SILENCE_SECONDS)
        if connection is not self._current:
            stalled = self._current
            if stalled:
                time.sleep(_HEAD_START_SECONDS)
                if stalled.last_packet_time > self._last_packet_time:
                    self._close(connection)
                    return
            self._current = connection
            self._current_has_frames = False
            gap = 0
            if stalled:
                yield VideoError("the stream stalled")
        for other in [each for each in self._open if each is not self._current]:
            self._close(other)
        self._last_arrival = received.time
        self._last_packet_time = connection.last_packet_time
        if received.packet.size:
            self._current_has_frames = True
        self._connect_at = time.monotonic() + max(STALL_SECONDS, 2 * gap)  # Some cameras are that slow.
        yield received

    def _on_end(self, connection: Connection, error: Exception | None) -> Iterator[UserError]:
        """Closes a connection that has ended, plans the next, and yields the reason if it is a fault."""
        # While an earlier attempt is likely to succeed, a later one's failure says nothing.
        decisive = all(each.overdue for each in self._open[: self._open.index(connection)])
        was_current = connection is self._current
        self._close(connection)
        if not isinstance(error, UserError | None):
            raise error
        played = (was_current and self._current_has_frames) or connection.after
        if not error and connection.finite and played:
            self._connect_at = -math.inf
            return
        if was_current or self._clips.is_mid_pass:
            self._connect_at = min(self._connect_at, time.monotonic() + RECONNECT_SECONDS / 3)
        if decisive:  # A connection that is cut ends like a file, without an error.
            yield error or VideoError("it holds no frames" if connection.finite else "the stream ended")

    def _close(self, connection: Connection) -> None:
        connection.closed.set()
        self._open.remove(connection)
        if connection is self._current:
            self._current = None
