"""Receives a live camera's `main_source`, for its evidence and its crops."""

import logging
import threading
from collections.abc import Sequence
from typing import Protocol

from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.video.connection import ReceivedPacket
from tracklane.pipeline.video.receiver import RECONNECT_SECONDS, Receiver

log = logging.getLogger(__name__)


class PacketSink(Protocol):
    """Takes the packets of a stream."""

    def receive(self, received: ReceivedPacket) -> None: ...

    def end_segment(self) -> None:
        """Takes note that the stream has broken off."""


class MainStream(threading.Thread):
    """Hands each packet of a camera's `main_source` to some sinks, until `stop` is set."""

    def __init__(self, camera: Camera, sinks: Sequence[PacketSink], stop: threading.Event) -> None:
        super().__init__(name=f"main stream {camera.name}", daemon=True)
        self._camera, self._stopping = replace(camera, source=camera.main_source or ""), stop
        self._sinks = sinks
        self._trouble = ""

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                for item in Receiver(self._camera, self._stopping):
                    if isinstance(item, UserError):
                        self._report(str(item))
                        continue
                    for sink in self._sinks:
                        sink.receive(item)
                    if item.packet.is_keyframe:
                        self._trouble = ""
            except Exception as error:  # Its message is left out, since it may quote the source.
                self._report(f"its video cannot be read ({type(error).__name__})")
                self._stopping.wait(RECONNECT_SECONDS)
        self._end_segments()

    def _report(self, trouble: str) -> None:
        self._end_segments()
        if trouble != self._trouble:
            name = self._camera.name
            log.warning("The main_source of %s fails: %s. Its pictures come from `source`.", name, trouble)
        self._trouble = trouble

    def _end_segments(self) -> None:
        for sink in self._sinks:
            sink.end_segment()
