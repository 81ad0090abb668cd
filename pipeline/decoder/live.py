"""Reads a live source with bounded delay."""

import collections
import queue
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from engines.manifest import InputSpec
from pipeline.decoder.nvdec import Nvdec, open_decoder
from pipeline.decoder.shortcuts import LiveDecoder
from pipeline.decoder.video import (
    Frame,
    SoftwareDecoder,
    Timeline,
    VideoError,
    frame_rate,
    open_video,
)

MAX_DELAY_SECONDS = 2.0
"""Packets that waited longer than this for the decoder are dropped, up to the next keyframe."""
_MAX_PACKETS = 1000


class _Arrival(NamedTuple):
    packet: "av.Packet[av.VideoStream]"
    time: float
    after_loss: bool


class LiveStream:
    """One connection to a camera, or one pass through a file at its own speed.

    A thread of its own takes packets as they come. Left in the socket, they would grow old unseen.
    """

    def __init__(
        self,
        location: str,
        timeline: Timeline,
        last_arrival: float,
        stop: threading.Event,
        nvdec: Nvdec | None = None,
        model_input: Callable[[], InputSpec] | None = None,
    ) -> None:
        """With `model_input`, the frames need only be right once scaled to it."""
        self.finite = False
        """The source has a length, so its end is no fault."""
        self._location, self._timeline, self._stop = location, timeline, stop
        self._last_arrival, self._nvdec, self._model_input = last_arrival, nvdec, model_input
        self._arrivals: queue.Queue[_Arrival | Exception | None] = queue.Queue()
        self._opened: av.VideoStream | None = None
        self._stamped_on_arrival = False
        self._done = threading.Event()
        self._dropped: collections.deque[int] = collections.deque()

    def take_dropped(self) -> int:
        """Frames dropped since the last call."""
        return sum(self._dropped.popleft() for _ in range(len(self._dropped)))

    def __iter__(self) -> Iterator[Frame]:
        threading.Thread(target=self._receive, daemon=True).start()
        try:
            yield from self._decode()
        finally:
            self._done.set()

    def _decode(self) -> Iterator[Frame]:
        # Before the first keyframe, and after a loss, a decoder can only invent its pictures.
        decoder: SoftwareDecoder | None = None
        synchronised, first = False, True
        for packet, arrived, after_loss in self._take_arrivals():
            stream = self._opened
            assert stream is not None
            late = time.time() - arrived > MAX_DELAY_SECONDS
            if after_loss or late:
                synchronised = False
            if not synchronised or not decoder:
                if late or not packet.is_keyframe:
                    if decoder and packet.size:
                        self._dropped.append(1)
                    continue
                if decoder:
                    decoder.reset()
                else:
                    decoder = self._open_decoder(stream)
                    self._timeline.restart(frame_rate(stream), gap=arrived - self._last_arrival)
                synchronised = first = True
            try:
                decoded = decoder.decode(packet)
            except av.FFmpegError:
                self._dropped.append(1)
                continue
            for each in decoded:
                pts = self._timeline.advance(arrived if self._stamped_on_arrival else each.stamp)
                yield Frame(each, pts, first, decoder.codec.has_b_frames, arrived)
                first = False

    def _open_decoder(self, stream: av.VideoStream) -> SoftwareDecoder:
        if self._model_input and not self._nvdec and stream.codec_context.name == "h264":
            return LiveDecoder(stream, self._model_input)
        return open_decoder(stream, self._nvdec)

    def _take_arrivals(self) -> Iterator[_Arrival]:
        while not self._stop.is_set():
            try:
                arrival = self._arrivals.get(timeout=0.1)
            except queue.Empty:
                continue
            if arrival is None:
                return
            if isinstance(arrival, Exception):
                raise arrival
            yield arrival

    def _receive(self) -> None:
        try:
            with open_video(self._location) as (container, self._opened):
                try:
                    self._demux(container, self._opened)
                    self._arrivals.put(None)
                except av.FFmpegError as error:
                    self._arrivals.put(VideoError.of(error))
                self._done.wait()  # The other thread decodes with this container's codec.
        except Exception as error:
            self._arrivals.put(error)

    def _demux(self, container: InputContainer, stream: av.VideoStream) -> None:
        rate = frame_rate(stream) or 25
        self.finite = bool(container.duration) or Path(self._location).is_file()
        self._stamped_on_arrival = container.format.name == "mpjpeg"
        # Files and playlists come as fast as they are asked for, so they are held to their timestamps.
        paced = self.finite or container.format.name == "hls"
        schedule, began, lost = Timeline(), time.monotonic(), False
        schedule.restart(rate)
        for packet in container.demux(stream):
            if paced:
                stamp = None if packet.dts is None else float(packet.dts * packet.time_base)
                self._done.wait(began + schedule.advance(stamp) - time.monotonic())
            if self._done.is_set():
                return
            if self._arrivals.qsize() >= _MAX_PACKETS:
                self._dropped.append(1)
                lost = True
            else:
                self._arrivals.put(_Arrival(packet, time.time(), lost))
                lost = False
