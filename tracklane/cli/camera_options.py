"""Reads the values of the options that describe a camera: its shapes, its ground and its tuning."""

import re
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import split_classes
from tracklane.pipeline.domain.ground import Ground
from tracklane.pipeline.domain.shapes import MAX_POINTS, Line, Point, Segment, Zone
from tracklane.pipeline.domain.tuning import READERS

_NUMBER = re.compile(r"[^\s,;()\[\]]+")
_POLYGON_POINTS = range(3, MAX_POINTS + 1)
_GROUND = "0.1,0.9,0.9,0.9,0.7,0.4,0.3,0.4=0,0,14,0,14,40,0,40"


def line(text: str) -> tuple[str, Segment | Line]:
    """Parses `NAME=X,Y,X,Y[:CLASS,CLASS]`."""
    name, (start, end), classes = _shape(text, range(2, 3), "door=0.5,0,0.5,1")
    return name, Line((start, end), classes) if classes else (start, end)


def zone(text: str) -> tuple[str, Zone]:
    """Parses `NAME=X,Y,X,Y,X,Y...[:CLASS,CLASS]`."""
    name, points, classes = _shape(text, _POLYGON_POINTS, "queue=0.1,0.5,0.4,0.5,0.4,0.9")
    return name, Zone(points, classes=classes)


def mask(text: str) -> tuple[str, list[Point]]:
    """Parses `NAME=X,Y,X,Y,X,Y...`."""
    name, points, classes = _shape(text, _POLYGON_POINTS, "poster=0.1,0.2,0.3,0.2,0.3,0.6,0.1,0.6")
    if classes:
        raise ValueError(f"{text!r} names classes, but an ignored region applies to all.")
    return name, points


def ground(text: str) -> Ground:
    """Parses `X,Y,X,Y...=X,Y,X,Y...`: points in the picture, and then the same points in metres."""
    try:
        points, metres = (_pairs(side) for side in re.split("[=:]", text))
        return msgspec.convert({"points": points, "metres": metres}, Ground).checked()
    except UserError as error:
        raise ValueError(str(error)) from None
    except ValueError:  # msgspec's errors are among these.
        raise ValueError(
            f"{text!r} is not points from 0 to 1 and then the same points in metres, such as {_GROUND}."
        ) from None


def named_once(_context: click.Context, _option: click.Parameter, shapes: Sequence[tuple[str, Any]]) -> Any:
    """The callback of an option for shapes. Returns them by name."""
    if len(dict(shapes)) < len(shapes):
        raise click.BadParameter("two have the same name.")
    return dict(shapes)


def tuning(_context: click.Context, option: click.Parameter, given: str | Sequence[str] | None) -> Any:
    """The callback of a tuning option. Reads its values as the configuration file's setting is read."""
    if given is None or given == ():
        return None
    try:
        return READERS[str(option.name)](given if isinstance(given, str) else ";".join(given))
    except UserError as error:
        raise click.UsageError(f"{option.opts[0]} {error}") from None


def _shape(text: str, point_counts: range, example: str) -> tuple[str, list[Point], tuple[str, ...]]:
    """Splits a shape into its name, its points as fractions of the picture, and its classes."""
    name, _, definition = text.rpartition("=")
    listed, _, classes = definition.partition(":")
    numbers = _NUMBER.findall(listed)
    are_fractions = all(re.fullmatch(r"0?\.\d+|[01](\.0*)?", each) for each in numbers)
    if not name or not are_fractions or len(numbers) % 2 or len(numbers) // 2 not in point_counts:
        raise ValueError(f"{text!r} is not a name and points from 0 to 1, such as {example}.")
    return name, _pairs(listed), split_classes(classes)


def _pairs(text: str) -> list[tuple[float, float]]:
    """Reads numbers as pairs. Raises `ValueError` for an odd count, or for anything but numbers."""
    numbers = list(map(float, _NUMBER.findall(text)))
    return list(zip(numbers[::2], numbers[1::2], strict=True))
