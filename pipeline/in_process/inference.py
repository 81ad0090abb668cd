"""Runs a camera's model, and its teacher if it has one, on threads of this process."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.crops import detect_views
from tracklane.engines.detector import Detector
from tracklane.engines.manifest import Box, InputSpec
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.stage_messages import FrameMeta, InferenceResult, RequestId
from tracklane.pipeline.drift.guard import AuditSchedule, is_guarded, largest_input, reported_classes
from tracklane.pipeline.stages.decoder.requests import ModelInput, Request, RequestMaker, Route
from tracklane.pipeline.video.frames import Frame

_TOKEN = 0
"""A constant in place of a lease's fencing token, since no other decoder can take this camera."""


class LocalInference:
    """Detects objects in a camera's frames in the background, and hands each result to `deliver`."""

    def __init__(
        self,
        bundle: Bundle,
        options: CameraOptions,
        backend: str,
        device: int | None,
        deliver: Callable[[Future[InferenceResult]], None],
    ) -> None:
        self.manifest = bundle.manifest
        self.audits = AuditSchedule()
        self.maker, self._deliver = RequestMaker(self.audits), deliver
        teacher = bundle.teacher() if is_guarded(bundle.manifest, options) else None
        self._route = Route(bundle, teacher, reported_classes(bundle.manifest, options))
        self._unanswered: list[Future[InferenceResult]] = []
        self.largest_input = largest_input(each.manifest for each in self._route.models)
        with contextlib.ExitStack() as stack:
            self._detectors = {
                each.digest: Detector(
                    each.manifest,
                    stack.enter_context(contextlib.closing(open_runner(each, backend, device))),
                    blend=True,
                )
                for each in self._route.models
                if not each.manifest.is_motion
            }
            self._runners = stack.pop_all()
        self.lanes = 1 if bundle.manifest.is_motion else self._detectors[bundle.digest].runner.lanes
        """How many requests are worked on at once."""
        # An audit has a thread of its own, so that a slow teacher does not hold up its student.
        self._serving_pool = ThreadPoolExecutor(self.lanes, "tracklane inference")
        self._audit_pool = ThreadPoolExecutor(1, "tracklane audit")
        self._newest_audit: Future[InferenceResult] | None = None

    def crop_input(self) -> InputSpec | None:
        """Returns the input that crops of far objects are made for, or None if the model takes none."""
        return self._route.crop_input

    def unanswered(self) -> int:
        """Returns how many requests of the serving model are not finished."""
        self._unanswered = [request for request in self._unanswered if not request.done()]
        return len(self._unanswered)

    def request_detection(self, frame: Frame, meta: FrameMeta, crops: Sequence[Box], live: bool) -> None:
        """Starts detecting a frame, and auditing it if that is due. Both are noted in `meta`."""
        meta.request_id = RequestId(_TOKEN, meta.number)
        serving, audit = self.maker.requests(frame, meta.request_id, self._route, crops)
        self._unanswered.append(self._submit(self._serving_pool, frame, serving))
        if self._route.teacher:
            meta.student = self._route.model.digest
        still_auditing = live and self._newest_audit is not None and not self._newest_audit.done()
        if audit and not still_auditing:
            self._newest_audit = self._submit(self._audit_pool, frame, audit)
            meta.audit = self.maker.open_audit(frame, audit.id, self._route)

    def close(self) -> None:
        """Drops the requests that have not been started, waits for the others, and frees the models."""
        for pool in (self._serving_pool, self._audit_pool):
            pool.shutdown(cancel_futures=True)
        self._runners.close()

    def _submit(
        self, pool: ThreadPoolExecutor, frame: Frame, request: Request[Bundle]
    ) -> Future[InferenceResult]:
        if request.result:
            future = Future[InferenceResult]()
            future.set_result(request.result)
        else:
            picture = self.maker.model_input(frame, request.model.manifest, request.crops)
            future = pool.submit(self._detect, request, picture)
        future.add_done_callback(self._deliver)
        return future

    def _detect(self, request: Request[Bundle], picture: ModelInput) -> InferenceResult:
        (found,) = detect_views(self._detectors[request.model.digest], [picture.views], picture.size)
        return InferenceResult.from_model(
            request.id, request.model.manifest, found, request.classes, request.audit
        )
