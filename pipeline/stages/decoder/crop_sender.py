"""Cuts the crops that a camera's tracker orders, and sends each to its models."""

import contextlib
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.crops import CropId, CropOrder, CropResult, Outcome
from tracklane.pipeline.domain.stage_messages import InferenceRequest, QueueEntry, RequestId
from tracklane.pipeline.second_stage.answers import appearance_result
from tracklane.pipeline.stages.decoder.catalogue import Catalogue
from tracklane.pipeline.transport import request_queues
from tracklane.pipeline.transport.connection import REDIS_ERRORS
from tracklane.pipeline.transport.inbox import ResultSender
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.request_queues import ServedModel
from tracklane.pipeline.video.main_pictures import MainPictures
from tracklane.pipeline.video.object_crops import Cut, HeldFrames

_MAX_ENLARGING = 32
"""With this many crops waiting for `main_source` to be decoded, the next go as they are."""


class CropSender:
    """One camera's held frames, and the work on its tracker's orders."""

    def __init__(self, camera: Camera, lease: Lease, catalogue: Callable[[], Catalogue]) -> None:
        self.frames = HeldFrames(camera.live)
        self.main: MainPictures | None = None
        """Set if crops are to come from the camera's `main_source`."""
        self._camera, self._lease, self._catalogue = camera, lease, catalogue
        self._results = ResultSender(lease.client)
        self._queued: dict[CropId, QueueEntry] = {}
        """A recording's requests, which its tracker may order again while they are still waiting."""
        self._main_thread = ThreadPoolExecutor(1, f"main crops {camera.name}")
        self._enlarging: list[Future[None]] = []

    def fill(self, orders: Iterable[CropOrder], decoded: int) -> None:
        """Works on orders. `decoded` is the number of the newest frame that this decoder has seen.

        A recording's order that cannot be filled yet is left out, since its tracker will repeat it.
        """
        for order in orders:
            if not self._camera.live and order.candidates[-1].frame > decoded:
                continue
            if not (models := self._models_for(order)):
                continue
            self._enlarging = [each for each in self._enlarging if not each.done()]
            if not (cut := self.frames.cut(order)):
                for crop in models:
                    self._reply(CropResult(crop, Outcome.SKIPPED))
            elif self.main and len(self._enlarging) < _MAX_ENLARGING:
                self._enlarging.append(self._main_thread.submit(self._send_enlarged, order, models, cut))
            else:
                self._send(order, models, cut)

    def release(self, published: int) -> None:
        """Forgets what the tracker has finished with, once it has committed the frame `published`."""
        self.frames.release(published)
        self._queued = {crop: entry for crop, entry in self._queued.items() if crop.frame > published}

    def _models_for(self, order: CropOrder) -> dict[CropId, ServedModel | None]:
        """Returns the crops of an order that can be sent now, each with its model if it needs one."""
        models: dict[CropId, ServedModel | None] = {}
        for crop in order.ids:
            name = order.models[crop.purpose]
            try:
                model = self._catalogue().find(name) if name else None
            except UserError:  # The inference worker has said why.
                self._reply(CropResult(crop, Outcome.FAILED))
                continue
            if not name or (model and not self._is_queued(crop, model)):
                models[crop] = model
            elif self._camera.live:
                self._reply(CropResult(crop, Outcome.SKIPPED))
        return models

    def _send_enlarged(self, order: CropOrder, models: dict[CropId, ServedModel | None], cut: Cut) -> None:
        assert self.main
        try:
            if (pixels := self.main.enlarge(cut)) is not None and pixels.size > cut.pixels.size:
                cut = cut._replace(pixels=pixels)
        finally:
            with contextlib.suppress(*REDIS_ERRORS):  # The tracker orders another.
                self._send(order, models, cut)

    def _send(self, order: CropOrder, models: dict[CropId, ServedModel | None], cut: Cut) -> None:
        camera = self._camera
        for crop, model in models.items():
            note = cut.note(order, crop, camera.live, keeps_picture=not camera.options.blur)
            if model is None:
                self._reply(appearance_result(note, cut.pixels))
                continue
            request_id, size = RequestId(self._lease.token, crop.frame), Size(*cut.pixels.shape[:2])
            request = InferenceRequest(
                camera.name, camera.added, request_id, size, (), time.time(), object_crop=note
            )
            entry = request_queues.post(self._lease.client, self._queue_of(model), request, cut.pixels)
            if not camera.live:
                self._queued[crop] = entry

    def _queue_of(self, model: ServedModel) -> str:
        return model.queue_for(self._camera.name, model.manifest.input.sizes[0])

    def _is_queued(self, crop: CropId, model: ServedModel) -> bool:
        entry = self._queued.get(crop)
        if not entry or entry.queue != self._queue_of(model):
            return False
        return request_queues.is_waiting(self._lease.client, entry)

    def _reply(self, result: CropResult) -> None:
        self._results.send_own(self._camera, result)
