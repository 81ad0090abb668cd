"""Keeps a live source's packets coming, through whatever happens to its connection."""

import contextlib
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from engines.errors import UserError
from pipeline.cameras import Place
from pipeline.decoder import video
from pipeline.decoder.timeline import Timeline
from pipeline.decoder.video import PasswordRefused, VideoError, frame_rate, open_video
from pipeline.sources import Kind, file_name, kind_of, readings, recordings

REDIAL_SECONDS = 1.5
"""Between attempts. One that hangs does not hold up the next, so a camera that is back is found at once."""
STALL_SECONDS = 2.5
"""A connection that is silent so long gets a rival. It gives way if only that brings packets."""
_HEAD_START_SECONDS = 0.2
_MOST_UNWATCHED = 2
"""Connections. They cost far less, but a camera can keep one that we have closed waiting for ever."""
_MAX_PACKETS = 1000
_TICK_SECONDS = 0.5


class Arrival(NamedTuple):
    connection: "Connection"
    packet: "av.Packet[av.VideoStream]"
    time: float
    lost_before: int


class _End(NamedTuple):
    connection: "Connection"
    error: Exception | None


class Connection(threading.Thread):
    """One connection to a camera, or one pass through a file at its own speed.

    It takes packets as they come. Left in the socket, they would grow old unseen.
    """

    stream: av.VideoStream

    def __init__(
        self,
        spellings: Sequence[str],
        after: float | None,
        watched: bool,
        out: "queue.SimpleQueue[Arrival | _End]",
    ) -> None:
        """`spellings` differ in their password. A file goes on `after` that timestamp."""
        super().__init__(daemon=True)
        self.file, self.after = file_name(spellings[0]), after
        self.finite = False
        """The source has a length, so its end is no fault."""
        self.paced = False
        """It comes as fast as it is asked for, so it is held to its timestamps."""
        self.unstamped = False
        self.dialled, self.last_heard = time.time(), 0.0
        self.closed = threading.Event()
        self._spellings, self._watched, self._out = spellings, watched, out
        self.start()

    def run(self) -> None:
        try:
            for location in self._spellings[:-1]:
                with contextlib.suppress(PasswordRefused):
                    return self._receive(location)
            self._receive(self._spellings[-1])
        except Exception as error:
            self._out.put(_End(self, error))
        finally:
            del self._out  # What is left in it refers to us, and that cycle would hold the codec's pictures.

    def _receive(self, location: str) -> None:
        with open_video(location, watched=self._watched) as (container, self.stream):
            self.finite = bool(container.duration) or (bool(self.file) and Path(location).is_file())
            self.paced = self.finite or container.format.name == "hls"
            self.unstamped = container.format.name == "mpjpeg"
            try:
                self._demux(container, self.stream)
                self._out.put(_End(self, None))
            except av.FFmpegError as error:
                self._out.put(_End(self, VideoError.of(error)))
            self.closed.wait()  # Another thread decodes with this container's codec.

    def _demux(self, container: InputContainer, stream: av.VideoStream) -> None:
        if self.after is not None and stream.time_base:
            with contextlib.suppress(av.FFmpegError):  # Then it is decoded up to there.
                container.seek(int(self.after / stream.time_base), stream=stream)
        schedule, began, lost = Timeline(), time.monotonic(), 0
        schedule.restart(frame_rate(stream), may_jump=True)
        for packet in container.demux(stream):
            # When a read times out, FFmpeg hands over the frame that it was holding, and waits again.
            if not self.paced and self.last_heard and time.time() - self.last_heard >= video.TIMEOUT_SECONDS:
                raise av.ExitError(0, "")
            stamp = None if packet.dts is None else float(packet.dts * packet.time_base)
            if self.paced and (stamp is None or self.after is None or stamp > self.after):
                self.closed.wait(began + schedule.advance(stamp) - time.monotonic())
            while self.paced and self._out.qsize() >= _MAX_PACKETS and not self.closed.wait(_TICK_SECONDS):
                pass
            if self.closed.is_set():
                return
            self.last_heard = time.time()
            if self._out.qsize() >= _MAX_PACKETS:
                lost += 1
            elif packet.size or self.finite:  # An empty one gets the last pictures out of the codec.
                self._out.put(Arrival(self, packet, self.last_heard, lost))
                lost = 0


class Receiver:
    """Yields packets until it is stopped, and an error in their place each time that the source fails."""

    def __init__(self, source: str, stop: threading.Event, place: Place | None = None) -> None:
        """Files go on from `place`."""
        self._source, self._stop, self._place = source, stop, place
        self._queue: queue.SimpleQueue[Arrival | _End] = queue.SimpleQueue()
        self._files: deque[str] = deque()
        self._open: list[Connection] = []
        self._unwatched: list[Connection] = []
        self._current: Connection | None = None
        self._on_network = False
        self._dial_at = self._last_arrival = 0.0
        self._packets = 0

    def __iter__(self) -> Iterator[Arrival | UserError]:
        try:
            while not self._stop.is_set():
                if self._queue.empty() and time.monotonic() >= self._dial_at and self._may_dial():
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
        self._queue.put(_End(connection, VideoError(reason)))

    def _may_dial(self) -> bool:
        return not self._open or (self._on_network and not any(each.paced for each in self._open))

    def _dial(self) -> None:
        self._dial_at = time.monotonic() + REDIAL_SECONDS
        spellings, after = readings(self._source), None
        kind = kind_of(spellings[0])
        self._on_network = kind in (Kind.RTSP, Kind.HTTP)
        if kind is Kind.PATH:
            self._files = self._files or deque(recordings(spellings[0]))
            names = list(map(file_name, self._files)) if self._place else []
            if self._place and self._place[0] in names:
                self._files, after = deque(list(self._files)[names.index(self._place[0]) :]), self._place[1]
            spellings, self._place = [self._files.popleft()], None
        self._unwatched = [each for each in self._unwatched if each.is_alive()]
        watched = len(self._unwatched) >= _MOST_UNWATCHED
        self._open.append(Connection(spellings, after, watched, self._queue))
        self._unwatched += self._open[-1:] * (not watched)
        oldest = self._open[0]
        silence = time.time() - max(oldest.dialled, oldest.last_heard)
        if kind is Kind.RTSP and silence > video.TIMEOUT_SECONDS * len(spellings):
            self._queue.put(_End(oldest, VideoError.silence()))

    def _arrive(self, arrival: Arrival) -> Iterator[Arrival | UserError]:
        gap = arrival.time - self._last_arrival
        if arrival.connection is not self._current:
            if stalled := self._current:
                time.sleep(_HEAD_START_SECONDS)
                if stalled.last_heard > self._last_arrival:
                    self._close(arrival.connection)
                    return
            self._current, self._packets = arrival.connection, 0
            gap = 0
            if stalled:
                yield VideoError("the stream stalled")
        for other in [each for each in self._open if each is not self._current]:
            self._close(other)
        self._last_arrival = arrival.time
        self._packets += bool(arrival.packet.size)
        self._dial_at = time.monotonic() + max(STALL_SECONDS, 2 * gap)  # Some cameras are that slow.
        yield arrival

    def _end(self, connection: Connection, error: Exception | None) -> Iterator[UserError]:
        # While an earlier attempt may yet succeed, a later one's failure says nothing.
        decisive, was_current = connection is self._open[0], connection is self._current
        self._close(connection)
        if not isinstance(error, UserError | None):
            raise error
        if not error and connection.finite and ((was_current and self._packets) or connection.after):
            self._dial_at = -math.inf
            return
        if was_current or self._files:
            self._dial_at = min(self._dial_at, time.monotonic() + REDIAL_SECONDS / 3)
        if decisive:  # A connection that is cut ends like a file.
            yield error or VideoError("it holds no frames" if connection.finite else "the stream ended")

    def _close(self, connection: Connection) -> None:
        connection.closed.set()
        self._open.remove(connection)
        if connection is self._current:
            self._current = None
