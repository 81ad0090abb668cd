"""`tracklane models`, which lists the published models."""

import click

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.manifest import MOTION
from tracklane.engines.store import is_cached
from tracklane.engines.zoo import PUBLISHED_MODELS


@click.command()
def models() -> None:
    """List the models that --model knows by name.

    Each is downloaded from its makers on first use. Once it is cached, it needs no network.
    """
    rows = [("name", "licence", "COCO AP", "at size", "cached", "source")]
    for model in PUBLISHED_MODELS:
        cached = "yes" if is_cached(model) else "no"
        rows.append(
            (model.name, model.licence, f"{model.coco_ap:.1f}", str(model.size), cached, str(model.source))
        )
    # Padded by hand, since a table library would wrap the addresses or cut them short.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    click.echo(f"\nThe AP is the makers' own figure, on COCO val2017. The default is {DEFAULT_MODEL}.")
    click.echo(f"There is also {MOTION}, which finds whatever moves before a fixed camera. It is built in.")
