"""One connection to a live source, in a thread that takes its packets as they come."""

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

from tracklane.pipeline.video import diagnosis, network
from tracklane.pipeline.video.clips import Clip
from tracklane.pipeline.video.errors import PasswordRefused, VideoError
from tracklane.pipeline.video.frames import frame_rate, seconds_of
from tracklane.pipeline.video.logins import Logins
from tracklane.pipeline.video.network import Address
from tracklane.pipeline.video.opening import fetch_snapshot, is_snapshot, open_video, read_failure
from tracklane.pipeline.video.timeline import Timeline

_MAX_PACKETS = 1000
_TICK_SECONDS = 0.5

Opened = tuple[InputContainer, av.VideoStream]


class Arrival(NamedTuple):
    connection: "Connection"
    packet: "av.Packet[av.VideoStream]"
    time: float
    lost_before: int


class End(NamedTuple):
    connection: "Connection"
    error: Exception | None


class Connection(threading.Thread):
    """Queues a source's packets, and then an `End`. Left in the socket, they would grow old unseen."""

    stream: av.VideoStream
    file = ""
    """The name of the clip, for a file that is played as a live camera."""
    after: float | None = None
    """The timestamp after which that file goes on."""

    def __init__(self, out: "queue.SimpleQueue[Arrival | End]") -> None:
        super().__init__(daemon=True)
        self.finite = False
        """The source has a length, so its end is no fault."""
        self.paced = False
        """It comes as fast as it is asked for, so it is held to its timestamps."""
        self.unstamped = False
        self.knocking = False
        """It is asking whether anything answers, and has not begun a handshake."""
        self.overdue = False
        """Its handshake has taken so long that the camera was reported offline."""
        self.dialled = time.monotonic()
        self.last_heard = 0.0
        """On the monotonic clock. 0 before the first packet."""
        self.closed = threading.Event()
        self._out = out

    def run(self) -> None:
        try:
            with ExitStack() as stack:
                self._receive(*self._open(stack))
        except Exception as error:
            self._out.put(End(self, error))
        finally:
            del self._out  # What is left in it refers to us, and that cycle would hold the codec's pictures.

    def _open(self, stack: ExitStack) -> Opened:
        """Opens the source on the `stack`."""
        raise NotImplementedError

    def _packets(self, container: InputContainer) -> Iterator["av.Packet[av.VideoStream]"]:
        return container.demux(self.stream)

    def _receive(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.stream, snapshot = stream, is_snapshot(container)
        self.finite = self.finite or (bool(container.duration) and not snapshot)
        self.paced = self.finite or container.format.name == "hls"
        self.unstamped = snapshot or container.format.name == "mpjpeg"
        try:
            self._demux(container)
            self._out.put(End(self, None))
        except av.FFmpegError as error:
            self._out.put(End(self, read_failure(error)))
        except VideoError as error:
            self._out.put(End(self, error))
        self.closed.wait()  # Another thread decodes with this container's codec.

    def _demux(self, container: InputContainer) -> None:
        stream = self.stream
        if self.after is not None and stream.time_base:
            with contextlib.suppress(av.FFmpegError):  # Then it is decoded up to there.
                container.seek(int(self.after / float(stream.time_base)), stream=stream)
        schedule, began, lost = Timeline(), time.monotonic(), 0
        schedule.restart(frame_rate(stream), may_jump=True)
        for packet in self._packets(container):
            # When a read times out, FFmpeg hands over the frame that it was holding, and waits again.
            silence = time.monotonic() - self.last_heard
            if not self.paced and self.last_heard and silence >= network.TIMEOUT_SECONDS:
                raise av.ExitError(0, "")
            stamp = seconds_of(packet.dts, packet.time_base)
            if self.paced and (stamp is None or self.after is None or stamp > self.after):
                self.closed.wait(began + schedule.advance(stamp) - time.monotonic())
            while self.paced and self._out.qsize() >= _MAX_PACKETS and not self.closed.wait(_TICK_SECONDS):
                pass
            if self.closed.is_set():
                return
            self.last_heard = time.monotonic()
            if self._out.qsize() >= _MAX_PACKETS:
                lost += 1
            elif packet.size or self.finite:  # An empty one gets the last pictures out of the codec.
                self._out.put(Arrival(self, packet, time.time(), lost))
                lost = 0


class LocalConnection(Connection):
    """Reads a device, or makes one pass through a clip at its own speed."""

    def __init__(self, out: "queue.SimpleQueue[Arrival | End]", clip: Clip, after: float | None) -> None:
        super().__init__(out)
        self.file, self.after = clip.name, after
        self.finite = bool(clip.stills) or (bool(clip.name) and Path(clip.location).is_file())
        self._clip = clip

    def _open(self, stack: ExitStack) -> Opened:
        return stack.enter_context(self._clip.open())


class CameraConnection(Connection):
    """Logs in to a camera on the network. A URL that gives one picture is fetched again and again."""

    def __init__(
        self,
        out: "queue.SimpleQueue[Arrival | End]",
        logins: Logins,
        knock: Address | None,
        watched: bool,
        snapshot_fps: float,
    ) -> None:
        """With an address to `knock` at, it logs in only once that has answered. See also `open_video`."""
        super().__init__(out)
        self.knocking = knock is not None
        self._logins, self._knock, self._watched, self._interval = logins, knock, watched, 1 / snapshot_fps

    def _open(self, stack: ExitStack) -> Opened:
        if self._knock:
            diagnosis.knock(self._knock)
            self.knocking = False
        with self._logins.attempt(self.closed) as url:
            return stack.enter_context(open_video(url, watched=self._watched, patient=True))

    def _packets(self, container: InputContainer) -> Iterator["av.Packet[av.VideoStream]"]:
        packets = container.demux(self.stream)
        if not is_snapshot(container):
            return packets
        with contextlib.suppress(av.FFmpegError):
            if len(first := list(islice((each for each in packets if each.size), 2))) > 1:
                return chain(first, packets)  # The pictures follow each other in one endless reply.
        return self._snapshots()

    def _snapshots(self) -> Iterator["av.Packet[av.VideoStream]"]:
        due = time.monotonic()
        while not self.closed.wait(due - time.monotonic()):
            due = max(due + self._interval, time.monotonic())
            try:
                with self._logins.attempt(self.closed) as url:
                    picture: Any = av.Packet(fetch_snapshot(url))
            except VideoError as error:
                # A camera that is busy for a moment refuses single pictures, which is no outage.
                silence = time.monotonic() - self.last_heard
                if isinstance(error, PasswordRefused) or silence > network.TIMEOUT_SECONDS:
                    raise
            else:
                picture.is_keyframe = True
                yield picture
