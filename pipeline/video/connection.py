"""One connection to a live source, in a thread that queues its packets as they come."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from tracklane.pipeline.video.clips import Clip
from tracklane.pipeline.video.errors import PasswordRefused, VideoError
from tracklane.pipeline.video.frames import VideoPacket, frame_rate, seconds_of
from tracklane.pipeline.video.looping import usual_interval
from tracklane.pipeline.video.network import diagnosis, timeouts
from tracklane.pipeline.video.network.address import Address
from tracklane.pipeline.video.network.logins import LoginThrottle
from tracklane.pipeline.video.opening import fetch_snapshot, is_snapshot, open_video, read_failure
from tracklane.pipeline.video.timeline import Timeline

_MAX_QUEUED_PACKETS = 1000
"""With this many waiting for the decoder, a camera's packets are dropped and a file's are held back."""
_POLL_SECONDS = 0.5


class ReceivedPacket(NamedTuple):
    """One compressed frame from a live source."""

    connection: "Connection"
    packet: VideoPacket
    time: float
    """When it arrived, in Unix seconds."""
    lost_before: int
    """How many packets were dropped just before it, because the queue was full."""


class ConnectionEnded(NamedTuple):
    """The last item that a connection queues."""

    connection: "Connection"
    error: Exception | None
    """None if the stream simply ended."""


PacketQueue = queue.SimpleQueue[ReceivedPacket | ConnectionEnded]


class Connection(threading.Thread):
    """A thread that opens a source and queues its packets, followed by a `ConnectionEnded`.

    Packets that were left in the socket would grow old unseen. In the queue, each has its time of arrival.
    """

    stream: av.VideoStream
    """Set once the source is open."""
    file = ""
    """The name of the clip, for a file that is played as a live camera."""
    after: float | None = None
    """The timestamp, in seconds, after which that file resumes."""
    is_stills = False
    """Whether the source is a folder of still frames."""

    def __init__(self, out: PacketQueue) -> None:
        super().__init__(daemon=True)
        self.finite = False
        """Whether the source has a length, so that its end is no fault."""
        self.paced = False
        """Whether the source delivers as fast as it is read, and so must be held to its timestamps."""
        self.unstamped = False
        """Whether the source's timestamps mean nothing, so that frames are timed by their arrival."""
        self.probing = False
        """Whether the thread is still checking that the camera answers, and has not begun a handshake."""
        self.overdue = False
        """Whether the handshake has taken so long that the camera was reported offline."""
        self.created = time.monotonic()
        self.last_packet_time = 0.0
        """When the latest packet came, on the monotonic clock. 0 before the first."""
        self.closed = threading.Event()
        """Set this to end the thread and release the source."""
        self._out = out

    def run(self) -> None:
        try:
            with ExitStack() as stack:
                container, stream = self._open(stack)
                self._receive(container, stream)
        except Exception as error:
            self._out.put(ConnectionEnded(self, error))
        finally:
            del self._out  # What is left in it refers to us, and that cycle would hold the codec's pictures.

    def restart_timeline(self, timeline: Timeline) -> None:
        """Prepares a timeline for the timestamps of this connection, which must be open."""
        timeline.restart(frame_rate(self.stream), may_jump=True)

    def _open(self, stack: ExitStack) -> tuple[InputContainer, av.VideoStream]:
        """Opens the source, and leaves it to the `stack` to close it."""
        raise NotImplementedError

    def _packets(self, container: InputContainer) -> Iterator[VideoPacket]:
        return container.demux(self.stream)

    def _receive(self, container: InputContainer, stream: av.VideoStream) -> None:
        """Queues the packets of an open source and then its end, and waits to be closed."""
        self.stream = stream
        snapshot = is_snapshot(container)
        if container.duration and not snapshot:
            self.finite = True
        self.paced = self.finite or container.format.name == "hls"
        self.unstamped = snapshot or container.format.name == "mpjpeg"
        try:
            self._demux(container)
            self._out.put(ConnectionEnded(self, None))
        except av.FFmpegError as error:
            self._out.put(ConnectionEnded(self, read_failure(error)))
        except VideoError as error:
            self._out.put(ConnectionEnded(self, error))
        self.closed.wait()  # Another thread decodes with this container's codec.

    def _demux(self, container: InputContainer) -> None:
        """Queues packets until the source ends or the connection is closed."""
        stream = self.stream
        if self.after is not None and stream.time_base:
            with contextlib.suppress(av.FFmpegError):  # A file that cannot seek is decoded up to there.
                container.seek(int(self.after / float(stream.time_base)), stream=stream)
        timeline = Timeline()
        self.restart_timeline(timeline)
        began = time.monotonic()
        lost = 0
        for packet in self._packets(container):
            if self.paced:
                self._wait_until_due(packet, timeline, began)
            elif self.last_packet_time and self._silence() >= timeouts.SILENCE_SECONDS:
                # When a read times out, FFmpeg hands over the frame that it was holding, and waits again.
                raise av.ExitError(0, "")
            if self.closed.is_set():
                return
            self.last_packet_time = time.monotonic()
            if self._out.qsize() >= _MAX_QUEUED_PACKETS:
                lost += 1
            elif packet.size or self.finite:  # An empty one gets the last pictures out of the codec.
                self._out.put(ReceivedPacket(self, packet, time.time(), lost))
                lost = 0

    def _wait_until_due(self, packet: VideoPacket, timeline: Timeline, began: float) -> None:
        """Holds a packet back until its time since `began` has come, and the queue has room."""
        stamp = seconds_of(packet.dts, packet.time_base)
        if stamp is None or self.after is None or stamp > self.after:
            self.closed.wait(began + timeline.advance(stamp) - time.monotonic())
        while self._out.qsize() >= _MAX_QUEUED_PACKETS and not self.closed.is_set():
            self.closed.wait(_POLL_SECONDS)

    def _silence(self) -> float:
        """Returns the seconds since the latest packet."""
        return time.monotonic() - self.last_packet_time


class LocalConnection(Connection):
    """A connection that reads a capture device, or plays a clip once in real time."""

    def __init__(self, out: PacketQueue, clip: Clip, after: float | None) -> None:
        super().__init__(out)
        self.file = clip.name
        self.after = after
        self.is_stills = bool(clip.stills)
        self.finite = self.is_stills or (bool(clip.name) and Path(clip.location).is_file())
        self._clip = clip
        self._still_interval = usual_interval(clip.stills)

    def restart_timeline(self, timeline: Timeline) -> None:
        if self._still_interval:
            # We wrote these timestamps, so a long gap is real, as in a time lapse.
            timeline.restart(1 / self._still_interval, may_jump=False)
        else:
            super().restart_timeline(timeline)

    def _open(self, stack: ExitStack) -> tuple[InputContainer, av.VideoStream]:
        return stack.enter_context(self._clip.open())


class CameraConnection(Connection):
    """A connection to a network camera. A snapshot URL, which gives one picture, is polled."""

    def __init__(
        self,
        out: PacketQueue,
        logins: LoginThrottle,
        *,
        probe_first: Address | None,
        read_timeout: bool,
        snapshot_fps: float,
    ) -> None:
        """If `probe_first` is given, the login is tried only after that address has proved reachable.

        `read_timeout` is passed to `open_video`. `snapshot_fps` is the rate at which a snapshot URL is
        polled.
        """
        super().__init__(out)
        self.probing = probe_first is not None
        self._logins = logins
        self._probe_first = probe_first
        self._read_timeout = read_timeout
        self._snapshot_interval = 1 / snapshot_fps

    def _open(self, stack: ExitStack) -> tuple[InputContainer, av.VideoStream]:
        if self._probe_first:
            diagnosis.check_reachable(self._probe_first)
            self.probing = False
        with self._logins.attempt(self.closed) as url:
            return stack.enter_context(open_video(url, read_timeout=self._read_timeout, slow_handshake=True))

    def _packets(self, container: InputContainer) -> Iterator[VideoPacket]:
        packets = container.demux(self.stream)
        if not is_snapshot(container):
            return packets
        with contextlib.suppress(av.FFmpegError):
            first_two = list(islice((each for each in packets if each.size), 2))
            if len(first_two) == 2:  # The pictures follow each other in one endless reply.
                return chain(first_two, packets)
        return self._snapshots()

    def _snapshots(self) -> Iterator[VideoPacket]:
        """Fetches a snapshot URL at a steady rate, and yields each picture as a packet."""
        due = time.monotonic()
        while not self.closed.wait(due - time.monotonic()):
            due = max(due + self._snapshot_interval, time.monotonic())
            try:
                with self._logins.attempt(self.closed) as url:
                    packet: Any = av.Packet(fetch_snapshot(url))
            except VideoError as error:
                # A camera that is busy for a moment refuses single pictures, which is no outage.
                if isinstance(error, PasswordRefused) or self._silence() > timeouts.SILENCE_SECONDS:
                    raise
            else:
                packet.is_keyframe = True
                yield packet
