"""The measurements of `tracklane doctor --model`: each stage's speed, and the cameras that it allows."""

from collections.abc import Iterator
from contextlib import closing

from tracklane.engines import gpus
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.candidates import list_candidates
from tracklane.engines.backends.verdicts import VerdictFile
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Detector
from tracklane.engines.errors import UserError
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.diagnostics import capacity
from tracklane.pipeline.diagnostics.doctor import Finding
from tracklane.pipeline.video import nvdec

_MIDDLE_BATCH = 8
_TOO_SLOW = "A live camera will be detected less than three times a second. Try a smaller model."


def benchmark(
    model: ModelSpec, backend: str, device: int | None, decoder: str, prove_gpu: bool
) -> Iterator[Finding | str]:
    """Measures this machine with a model, and yields a heading and then each finding as it is made.

    Back ends that failed before are tried again. With `prove_gpu`, the model must run on a GPU, and its
    engine is checked against the reference and timed at several batch sizes.
    """
    if prove_gpu and not gpus.gpu_names():
        raise UserError("--gpu needs an NVIDIA GPU, and none was found.")
    bundle = model.bundle()
    bundle.manifest.require_network("there is no back end to measure")
    hardware = nvdec.Nvdec(device or 0, lambda: bundle.manifest.input) if nvdec.is_wanted(decoder) else None
    # This comes first, while no back end has started CUDA here: in a pipeline, a decoder has its own process.
    scenes = capacity.BUSY, capacity.STILL
    decodings = [capacity.decoding_rate(scene, bundle.manifest.input, hardware) for scene in scenes]
    for candidate in list_candidates(bundle, backend, device):
        VerdictFile(bundle, candidate).forget_failure()

    with closing(open_runner(bundle, backend, device)) as runner:
        size = bundle.manifest.input.place(capacity.CAMERA_SIZE).size
        runner.prepare(size)  # This settles the back end.
        on_gpu = runner.on_gpu
        yield f"{bundle.manifest.name} at {size} with {runner.description}"
        batch_sizes = {runner.max_batch if on_gpu else 1}
        if prove_gpu:
            if not on_gpu:
                raise UserError("That is not the GPU. Mend what is listed above, or leave --backend out.")
            # The reference runs on ONNX Runtime or torch, which a serving install lacks.
            from tracklane.engines.checks import Checker  # noqa: PLC0415

            agreement = Checker.on_samples(bundle, runner).check(runner, size)
            yield Finding("checks", f"passed, with agreement {agreement:.3f}")
            batch_sizes |= {1, min(_MIDDLE_BATCH, runner.max_batch)}
        detector = Detector(bundle.manifest, runner)
        for batch in sorted(batch_sizes):  # The estimate uses the last, which is the largest.
            detection = capacity.detection_rate(detector, batch)
            yield Finding("detector", f"{detection.per_second:.1f} pictures/s in batches of {batch}")
    if bundle.manifest.teacher and not bundle.manifest.teacher.sees_only_motion:
        audits = _teacher_rate(bundle.teacher(), backend, device)
        yield Finding("teacher", f"{audits.per_second:.1f} pictures/s")
        detection = capacity.with_audits(detection, audits)

    gpu_count = len(gpus.gpu_names()) if device is None else 1
    for scene, decoding in zip(scenes, decodings, strict=True):
        cost = f"{decoding.per_second:.0f} frames/s, {1000 * decoding.cpu_seconds:.2f} ms of CPU each"
        yield Finding("decoder", f"{cost}, with a {scene.name} scene")
    for scene, decoding in zip(scenes, decodings, strict=True):
        cameras, limit = capacity.estimate(
            scene,
            detection,
            decoding,
            detecting_gpus=gpu_count if on_gpu else 0,
            decoding_gpus=gpu_count if hardware else 0,
        )
        digits = 1 if cameras < 10 else 0
        text = f"about {cameras:.{digits}f} at 1080p30 with {scene.name} scenes, limited by {limit}"
        yield Finding("cameras", text, _TOO_SLOW if cameras < 1 else "")


def _teacher_rate(teacher: Bundle, backend: str, device: int | None) -> capacity.Rate:
    with closing(open_runner(teacher, backend, device)) as runner:
        return capacity.detection_rate(Detector(teacher.manifest, runner), 1)
