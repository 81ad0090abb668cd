"""`tracklane build` and `tracklane eval`."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from engines import PRECISIONS
from pipeline.cli import options


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"\s*(\d{1,5})\s*(?:[x\u00d7,*]\s*(\d{1,5})\s*)?", text.lower())):
        raise ValueError(f"{text!r} is not a height and width such as 384x672.")
    return int(sides[1]), int(sides[2] or sides[1])


@click.command()
@click.argument("model")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the bundle goes. It is a MODEL for the other commands.",
)
@options.backend
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS, case_sensitive=False),
    help="[default: fp16 on a GPU, and on a CPU its fastest floating point]",
)
@click.option("--size", type=_size, metavar="HxW", help="One input size, in place of the model's usual ones.")
@click.option("--calibrate", metavar="SOURCE", help="For int8: a video, camera or image folder like yours.")
@options.device
@options.hints
def build(model: options.Model, size: tuple[int, int] | None, **settings: Any) -> None:
    """Compile MODEL's engines ahead of time, and check them."""
    from engines.manifest import Size
    from training.build import build_bundle

    wanted = size and Size(*size)
    bundle = build_bundle(model.bundle(size=wanted), size=wanted, **settings)
    click.echo(f"Built {bundle.manifest.name} in {settings['out']}")


@click.command("eval")
@click.argument("model")
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="A COCO JSON file, or its folder.",
)
@click.option("--split", metavar="NAME", help="Which of a folder's files.  [default: val, else test]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with figures from 0 to 1.")
@options.backend
@options.device
@options.hints
def evaluate(
    model: options.Model, data: Path, split: str | None, as_json: bool, backend: str, device: int | None
) -> None:
    """Measure MODEL's COCO AP on labelled images."""
    import msgspec

    from engines.runners import open_runner
    from training.datasets.coco import read_coco
    from training.evaluate import evaluate

    images, bundle = read_coco(data, split), model.bundle()
    with closing(open_runner(bundle, backend, device)) as runner:
        figures = msgspec.structs.asdict(evaluate(bundle.manifest, runner, images))
    if as_json:
        click.echo(
            msgspec.json.encode({**figures, "model": bundle.manifest.name, "engine": runner.description})
        )
        return
    click.echo(f"{bundle.manifest.name} with {runner.description}, on {figures.pop('images')} images")
    for name, value in figures.items():
        shown = "-" if value is None else f"{100 * value:.1f}"
        click.echo(f"{name.replace('ap', 'AP').replace('_', ' '):10} {shown:>5}")
