"""`tracklane doctor`."""

from contextlib import closing

import click

from tracklane.cli import options
from tracklane.engines.errors import UserError


@click.command()
@options.model
@options.device
@options.decoder
@click.option("--gpu", is_flag=True, help="Prove the GPU path: build an engine, check it and time it.")
def doctor(model: options.Model, backend: str, device: int | None, decoder: str, gpu: bool) -> None:
    """Show what is installed and what would be used.

    With --model or --gpu it also tries again the back ends that failed before, and measures about how many
    cameras this machine carries.
    """
    from tracklane.engines import gpus
    from tracklane.pipeline.diagnostics.doctor import findings

    for subject, state, remedy in findings():
        click.echo(f"{subject:10} {state}")
        if remedy:
            click.echo(f"{'':10} {remedy}")
    if gpu and not gpus.gpu_names():
        raise UserError("--gpu needs an NVIDIA GPU, and none was found.")
    if gpu or model.name:
        _measure(model, backend, device, decoder, gpu)
    else:
        click.echo("\nFor the number of cameras that this machine carries, add --model MODEL.")


def _measure(model: options.Model, backend: str, device: int | None, decoder: str, prove: bool) -> None:
    from tracklane.engines import gpus
    from tracklane.engines.backends import open_runner
    from tracklane.engines.backends.candidates import list_candidates
    from tracklane.engines.backends.verdicts import VerdictFile
    from tracklane.engines.checks import Checker
    from tracklane.engines.detector import Detector
    from tracklane.pipeline.diagnostics import capacity
    from tracklane.pipeline.video import nvdec

    bundle = model.bundle()
    hardware = nvdec.Nvdec(device or 0, lambda: bundle.manifest.input) if nvdec.is_wanted(decoder) else None
    # First, while no back end has started CUDA in this process: in a pipeline, a decoder has its own.
    decoding = capacity.decoding_rate(bundle.manifest.input, hardware)
    for candidate in list_candidates(bundle, backend, device):
        VerdictFile(bundle, candidate).forget_failure()
    with closing(open_runner(bundle, backend, device)) as runner:
        size = bundle.manifest.input.place(capacity.CAMERA).size
        runner.prepare(size)  # This settles the back end.
        on_gpu = runner.on_gpu
        click.echo(f"\n{bundle.manifest.name} at {size} with {runner.description}")
        if prove and not on_gpu:
            raise UserError("That is not the GPU. Mend what is listed above, or leave --backend out.")
        if prove:
            measured = Checker.on_samples(bundle, runner).check(runner, size)
            click.echo(f"checks     passed, with agreement {measured:.3f}")
        detector, largest = Detector(bundle.manifest, runner), runner.max_batch if on_gpu else 1
        for batch in sorted({1, min(8, largest), largest}) if prove else [largest]:
            detection = capacity.detection_rate(detector, batch)
            click.echo(f"detector   {detection.per_second:.1f} pictures/s in batches of {batch}")
    if bundle.manifest.teacher:
        with closing(open_runner(teacher := bundle.teacher(), backend, device)) as runner:
            audits = capacity.detection_rate(Detector(teacher.manifest, runner), 1)
        click.echo(f"teacher    {audits.per_second:.1f} pictures/s")
        detection = capacity.with_audits(detection, audits)
    click.echo(
        f"decoder    {decoding.per_second:.0f} frames/s, {1000 * decoding.cpu_seconds:.2f} ms of CPU each"
    )
    count = len(gpus.gpu_names()) if device is None else 1
    cameras, limit = capacity.estimate(
        detection, decoding, (count if on_gpu else 0, count if hardware else 0)
    )
    click.echo(f"cameras    about {cameras:.{1 if cameras < 10 else 0}f} at 1080p30, limited by {limit}")
    if cameras < 1:
        click.echo(
            f"{'':10} A live camera will be detected less than three times a second. Try a smaller model."
        )
