"""What the two ways to play a camera share."""

import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.histogram import Histogram
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.stages.decoder.catalogue import Catalogue
from tracklane.pipeline.stages.decoder.publisher import FramePublisher
from tracklane.pipeline.stages.decoder.routing import Router
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers
from tracklane.pipeline.transport.inbox import Inbox
from tracklane.pipeline.transport.leases import Lease, LeaseLost
from tracklane.pipeline.transport.results import read_statuses
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.nvdec import Nvdec

log = logging.getLogger(__name__)


class DecoderContext(NamedTuple):
    """What a decoder gives each of its cameras."""

    servers: Servers
    catalogue: Callable[[], Catalogue]
    gpu: int | None
    """The number of the one that decodes."""
    threads_per_recording: Callable[[], int]
    work_seconds: Histogram

    def lease(self, camera: Camera, take_over: bool = False) -> Lease | None:
        return Lease.acquire(self.servers.queues, keys.decoder_lease(camera.name, camera.added), take_over)


class CameraWorker(threading.Thread):
    """Plays one camera until it is halted, or loses its lease."""

    def __init__(self, camera: Camera, equipment: DecoderContext, lease: Lease | None) -> None:
        super().__init__(name=f"camera {camera.name}", daemon=True)
        self.camera, self.lease = camera, lease
        self.broken = False
        self.crash: Exception | None = None
        self.longest_wait = 0.0
        """Of a packet for this thread, in seconds, since it was last reset."""
        self.router = Router(equipment.catalogue, camera.options)
        self._equipment = equipment
        self._nvdec = None if equipment.gpu is None else Nvdec(equipment.gpu, self.router.input)
        self._halted = threading.Event()
        self._feed: FramePublisher | None = None

    def play(self) -> None:
        raise NotImplementedError

    def run(self) -> None:
        try:
            self.play()
        except (LeaseLost, *REDIS_ERRORS):
            self.broken = True
        except Exception as error:
            self.crash = error

    def suits(self, camera: Camera) -> bool:
        """A new model is taken up at once. Otherwise a recording keeps the settings that it began with."""
        if camera.options != self.router.options:
            self.router.options = replace(
                self.camera.options, model=camera.options.model, guard=camera.options.guard
            )
        return not camera.live or camera.options == self.router.options

    def progress(self) -> tuple[float, float]:
        return 0, 0

    def halt(self) -> None:
        self._halted.set()

    def close(self, gone: bool) -> None:
        self.join(timeout=1)  # One that is stuck in a read is fenced off when its lease goes.
        if gone:
            Inbox(self._equipment.servers.queues, self.camera).delete()
            if self._feed and not self.is_alive():
                self._feed.withdraw_pictures()

    def _read_status(self) -> Status:
        (status,) = read_statuses(self._equipment.servers.results, [self.camera])
        self.router.verdict = status.guard
        return status

    def _open_feed(self, lease: Lease) -> tuple[FramePublisher, Status]:
        status = self._read_status()
        self._feed = FramePublisher(
            self.camera, lease, self.router, status.position, self._equipment.work_seconds
        )
        return self._feed, status

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """Whatever one camera's video provokes is that camera's fault alone."""
        try:
            yield
        except (UserError, LeaseLost, *REDIS_ERRORS):
            raise
        except Exception as error:
            # Its message is left out, since it may quote the source.
            kind, place = type(error).__name__, traceback.extract_tb(error.__traceback__)[-1]
            log.warning("%s in %s, line %s, for %r.", kind, place.filename, place.lineno, self.camera.name)
            raise VideoError(f"the decoder failed on its video ({kind})") from None
