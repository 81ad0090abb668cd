"""The options that `tracklane train`, `build` and `specialise` share."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import yaml

from tracklane.cli import options
from tracklane.engines.manifest import Size

DATA_HELP = (
    "A folder of Pascal VOC, COCO JSON or YOLO text; or a COCO .json or YOLO data.yaml. "
    "For a classifier, a folder with a folder of pictures for each class."
)

Change = tuple[str, Any]
"""One `--set`: a setting's name and its value."""


def parse_size(text: str) -> Size:
    """Parses HEIGHTxWIDTH, or one number for a square."""
    if not (sides := re.fullmatch(r"\s*(\d{1,5})\s*(?:[x\u00d7,*]\s*(\d{1,5})\s*)?", text.lower())):
        raise ValueError(f"{text!r} is not a height and width such as 384x672.")
    return Size(height=int(sides[1]), width=int(sides[2] or sides[1]))


def _parse_change(text: str) -> Change:
    """Parses NAME=VALUE, where the value is YAML."""
    name, equals, value = text.partition("=")
    with contextlib.suppress(yaml.YAMLError):
        if equals:
            return name.strip().lower().replace("-", "_"), yaml.safe_load(value)
    raise ValueError(f"{text!r} is not NAME=VALUE, such as batch=8.")


def parse_minutes(text: str) -> float:
    if not re.fullmatch(r"\d{0,6}\.?\d+", text) or not float(text):
        raise ValueError(f"{text!r} is not a number of minutes above 0.")
    return float(text)


input_size = click.option(
    "--size",
    type=parse_size,
    metavar="HxW",
    help="The input.  [default: up to 640 a side, as the objects need]",
)
changes = click.option(
    "--set",
    "changes",
    type=_parse_change,
    multiple=True,
    metavar="NAME=VALUE",
    help="Any other setting of the training.",
)


def out(what_goes: str) -> Callable[[options.Command], options.Command]:
    """Returns the `--out` option. `what_goes` completes its help, as in "the model goes"."""
    return click.option(
        "--out",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help=f"Where {what_goes}. It is a MODEL for the other commands.",
    )


epochs = click.option(
    "--epochs", type=click.IntRange(1, 10**6), metavar="N", help="Or how often to see each image."
)
precision = click.option(
    "--precision",
    type=click.Choice(("fp32", "bf16", "fp16"), case_sensitive=False),
    help="[default: mixed precision where the machine is faster in it]",
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**32), default=0, metavar="N", help="For all that is random."
)
