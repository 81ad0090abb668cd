"""What an inference worker does with a batch: detect objects in frames, or answer about objects' crops."""

from collections.abc import Sequence
from typing import Protocol

from tracklane.engines.backends import Runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.crops import detect_views
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector
from tracklane.engines.manifest import Size
from tracklane.engines.views import Views
from tracklane.pipeline.domain.crops import CropNote, CropResult, Outcome
from tracklane.pipeline.domain.stage_messages import InferenceResult
from tracklane.pipeline.second_stage.answers import Answerer, ModelAnswerer
from tracklane.pipeline.stages.inference.runners import FunctionRunner
from tracklane.pipeline.transport.request_queues import Job

Result = InferenceResult | CropResult


class Work(Protocol):
    """One model's way to turn requests into results."""

    def run(self, jobs: Sequence[Job], size: Size) -> Sequence[Result]:
        """Returns a result for each job. `size` is the model's input size."""

    def failure(self, job: Job) -> Result:
        """Returns the result of a job that the model cannot take."""


def work_of(bundle: Bundle, runner: Runner) -> Work:
    if bundle.manifest.task == "detector":
        return _Detection(Detector(bundle.manifest, runner, blend=True))
    return _Answering(
        runner.answerer if isinstance(runner, FunctionRunner) else ModelAnswerer(bundle, runner)
    )


class _Detection:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector

    def run(self, jobs: Sequence[Job], size: Size) -> Sequence[Result]:
        pictures = [Views(job.pixels, [crop.unpack() for crop in job.request.crops]) for job in jobs]
        return list(map(self._result, jobs, detect_views(self._detector, pictures, size)))

    def failure(self, job: Job) -> Result:
        return self._result(job, None)

    def _result(self, job: Job, found: Detections | None) -> InferenceResult:
        request, manifest = job.request, self._detector.manifest
        return InferenceResult.from_model(request.request_id, manifest, found, request.classes, request.audit)


class _Answering:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer

    def run(self, jobs: Sequence[Job], size: Size) -> Sequence[Result]:
        """Skips the crops that nobody waits for any more, so that a slow model catches up."""
        fresh = [job for job in jobs if not _note(job).is_stale(job.queued)]
        results = (
            self._answerer.answer(list(map(_note, fresh)), [job.pixels for job in fresh]) if fresh else []
        )
        by_entry = {job.entry: result for job, result in zip(fresh, results, strict=True)}
        return [by_entry.get(job.entry) or CropResult(_note(job).id, Outcome.SKIPPED) for job in jobs]

    def failure(self, job: Job) -> Result:
        return CropResult(_note(job).id, Outcome.FAILED)


def _note(job: Job) -> CropNote:
    assert job.request.object_crop, "only crops are queued for a second-stage model"
    return job.request.object_crop
