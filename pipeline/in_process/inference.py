"""Runs a camera's model, and its teacher if it has one, on threads of this process."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from av.video.reformatter import VideoReformatter

from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Detector
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.stage_messages import FrameMeta, InferenceResult, RequestId
from tracklane.pipeline.drift.guard import AuditSchedule, is_guarded, largest_input, reported_classes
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
        self.audits = AuditSchedule()
        self.guarded = is_guarded(bundle.manifest, options)
        self._bundle, self._deliver = bundle, deliver
        self._classes = reported_classes(bundle.manifest, options)
        self._scaler = VideoReformatter()
        self._unanswered: list[Future[InferenceResult]] = []
        bundles = [bundle, bundle.teacher()] if self.guarded else [bundle]
        self.largest_input = largest_input(each.manifest for each in bundles)
        with contextlib.ExitStack() as stack:
            self._detectors = [
                Detector(
                    each.manifest,
                    stack.enter_context(contextlib.closing(open_runner(each, backend, device))),
                    blend=True,
                )
                for each in bundles
            ]
            self._runners = stack.pop_all()
        self.lanes = self._detectors[0].runner.lanes
        """How many requests are worked on at once."""
        # An audit has a thread of its own, so that a slow teacher does not hold up its student.
        self._serving_pool = ThreadPoolExecutor(self.lanes, "tracklane inference")
        self._audit_pool = ThreadPoolExecutor(1, "tracklane audit")
        self._newest_audit: Future[InferenceResult] | None = None

    def unanswered(self) -> int:
        """Returns how many requests of the serving model are not finished."""
        self._unanswered = [request for request in self._unanswered if not request.done()]
        return len(self._unanswered)

    def request_detection(self, frame: Frame, meta: FrameMeta, live: bool) -> None:
        """Starts detecting a frame, and auditing it if that is due. Both are noted in `meta`."""
        student, teacher = self._bundle.digest, self._bundle.manifest.teacher
        serving, auditing = self._detectors[0], self._detectors[-1]
        if self.audits.teacher_serves(student):
            serving, auditing = auditing, serving
        meta.request_id = RequestId(_TOKEN, meta.number)
        self._unanswered.append(
            self._submit(self._serving_pool, serving, frame, meta.request_id, audit=False)
        )
        if not (self.guarded and teacher):
            return
        meta.student = student
        still_auditing = live and self._newest_audit is not None and not self._newest_audit.done()
        if self.audits.is_due(student, frame.pts) and not still_auditing:
            self._newest_audit = self._submit(self._audit_pool, auditing, frame, meta.request_id, audit=True)
            meta.audit = self.audits.open_audit(student, teacher, meta.request_id, frame.pts)

    def close(self) -> None:
        """Drops the requests that have not been started, waits for the others, and frees the models."""
        for pool in (self._serving_pool, self._audit_pool):
            pool.shutdown(cancel_futures=True)
        self._runners.close()

    def _submit(
        self, pool: ThreadPoolExecutor, detector: Detector, frame: Frame, request_id: RequestId, audit: bool
    ) -> Future[InferenceResult]:
        size, content = detector.manifest.input.place(frame.size)
        pixels = frame.scaled(self._scaler, content, "rgb24")

        def detect() -> InferenceResult:
            (found,) = detector.detect([pixels], size)
            return InferenceResult.from_model(request_id, detector.manifest, found, self._classes, audit)

        request = pool.submit(detect)
        request.add_done_callback(self._deliver)
        return request
