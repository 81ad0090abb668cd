"""`tracklane doctor`, which examines this machine and measures what it can do."""

import click

from tracklane.cli import options
from tracklane.pipeline.diagnostics.benchmark import benchmark
from tracklane.pipeline.diagnostics.doctor import Finding, findings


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
    for finding in findings():
        _show(finding)
    if gpu or model.name:
        for line in benchmark(model, backend, device, decoder, prove_gpu=gpu):
            _show(line)
    else:
        _show("For the number of cameras that this machine carries, add --model MODEL.")


def _show(line: Finding | str) -> None:
    """Prints a finding in columns, or plain text as a new paragraph."""
    if isinstance(line, str):
        click.echo(f"\n{line}")
        return
    click.echo(f"{line.subject:10} {line.state}")
    if line.remedy:
        click.echo(f"{'':10} {line.remedy}")
