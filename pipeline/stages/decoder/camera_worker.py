"""The base class of the threads that each decode one camera, whether a recording or a live one."""

import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import MAX_SIDE, InputSpec, Size
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.histogram import Histogram
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.domain.tuning import TUNING
from tracklane.pipeline.stages.decoder.catalogue import Catalogue
from tracklane.pipeline.stages.decoder.publisher import FramePublisher
from tracklane.pipeline.stages.decoder.routing import Router
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers
from tracklane.pipeline.transport.inbox import Inbox
from tracklane.pipeline.transport.leases import Lease, LeaseLost
from tracklane.pipeline.transport.statuses import committed_statuses
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.nvdec import Nvdec
from tracklane.pipeline.video.pace import Demand

log = logging.getLogger(__name__)

_FULL_SIZE = InputSpec("letterbox", (Size(MAX_SIDE, MAX_SIDE),))
"""An input for which a GPU scales no frame down, since crops are to be cut from it."""


class DecoderContext(NamedTuple):
    """What a decoder process shares among all of its cameras' threads."""

    servers: Servers
    catalogue: Callable[[], Catalogue]
    gpu: int | None
    """The number of the GPU that decodes, or None to decode in software."""
    threads_per_recording: Callable[[], int]
    work_seconds: Histogram
    """The CPU time that each frame has taken."""
    cameras: Callable[[], int]
    """How many cameras the process decodes."""

    def lease(self, camera: Camera, take_over: bool = False) -> Lease | None:
        """Acquires a camera's decoder lease. Returns None if another holds it, unless we `take_over`."""
        return Lease.acquire(self.servers.queues, keys.decoder_lease(camera.name, camera.added), take_over)


class CameraWorker(threading.Thread):
    """Decodes one camera until it is halted or loses its lease. It is a `cluster.ownership.Session`."""

    def __init__(self, camera: Camera, context: DecoderContext, lease: Lease | None) -> None:
        super().__init__(name=f"camera {camera.name}", daemon=True)
        self.camera, self.lease = camera, lease
        self.broken = False
        self.crash: Exception | None = None
        """An unexpected error that ended the thread, for the stage to raise."""
        self.longest_wait = 0.0
        """The most seconds that a packet has waited for this thread, since the stage last reset it."""
        self.publisher: FramePublisher | None = None
        """None until this worker holds the camera's lease."""
        self._decoder = context  # `Thread` has a `_context` of its own from Python 3.14 on.
        self._router = Router(context.catalogue, camera.options)
        self._shapes = camera.all_shapes
        needs_full_size = camera.options.crop_purposes and not camera.main_source
        scaled_for = (lambda: _FULL_SIZE) if needs_full_size else self._router.largest_input
        self._nvdec = None if context.gpu is None else Nvdec(context.gpu, scaled_for)
        self._halted = threading.Event()

    def play(self) -> None:
        """Decodes the camera and sends its frames. It is the thread's body, which subclasses implement."""
        raise NotImplementedError

    def run(self) -> None:
        try:
            self.play()
        except (LeaseLost, *REDIS_ERRORS):
            self.broken = True
        except Exception as error:
            self.crash = error

    def suits(self, camera: Camera) -> bool:
        """Returns whether this worker can go on under a camera's new settings.

        A new model, guard, shape or tuning setting is applied without a restart. Any other change restarts a
        live camera, while a recording keeps the settings that it began with.
        """
        wanted, self._shapes = camera.options, camera.all_shapes
        if wanted != self._router.options:
            changeable = {name: getattr(wanted, name) for name in ("model", "guard", *TUNING)}
            self._router.options = replace(self.camera.options, **changeable)
        return not camera.live or wanted == self._router.options

    def progress(self) -> tuple[float, float]:
        """Returns zero work and zero seconds, since only live cameras take part in load balancing."""
        return 0, 0

    def halt(self) -> None:
        self._halted.set()

    def close(self, gone: bool) -> None:
        """Waits briefly for the thread, and deletes the camera's queues if it is `gone` for good."""
        self.join(timeout=1)  # One that is stuck in a read is fenced off when its lease goes.
        if gone:
            Inbox(self._decoder.servers.queues, self.camera).delete()
            if self.publisher and not self.is_alive():
                self.publisher.withdraw_requests()

    def _demand(self) -> Demand:
        return Demand(self._router.options, self._shapes, self._router.manifest())

    def _read_status(self) -> Status:
        (status,) = committed_statuses(self._decoder.servers.results, [self.camera])
        return status

    def _open_publisher(self, lease: Lease, status: Status) -> FramePublisher:
        crops = None
        if self.camera.options.crop_purposes:
            # A decoder whose cameras take no crops does not load it.
            from tracklane.pipeline.stages.decoder.crop_sender import CropSender  # noqa: PLC0415

            crops = CropSender(self.camera, lease, self._decoder.catalogue)
        self.publisher = FramePublisher(self.camera, lease, status, self._decoder.work_seconds, crops)
        return self.publisher

    @contextmanager
    def _contain_errors(self) -> Iterator[None]:
        """Turns an unexpected error into a `VideoError`, so that bad video fails only its own camera."""
        try:
            yield
        except (UserError, LeaseLost, *REDIS_ERRORS):
            raise
        except Exception as error:
            # Its message is left out, since it may quote the source.
            kind, origin = type(error).__name__, traceback.extract_tb(error.__traceback__)[-1]
            log.warning("%s in %s, line %s, for %r.", kind, origin.filename, origin.lineno, self.camera.name)
            raise VideoError(f"the decoder failed on its video ({kind})") from None
