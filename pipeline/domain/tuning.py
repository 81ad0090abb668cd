"""A camera's tuning settings: how people type them in a file, command or program, and what they allow.

Each reader raises `UserError` with a sentence that lacks its subject, which is the setting's name.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any

from msgspec.structs import replace

from tracklane.engines.errors import UserError, suggestion
from tracklane.engines.manifest import Manifest, plain_label
from tracklane.pipeline.domain.cameras import MAX_ASPECT, MIN_ASPECT, Anchor, CameraOptions, Limit
from tracklane.pipeline.domain.shapes import Line, Shapes, Zone

OTHER_CLASSES = "default"
"""The key, in a limit by class, of the number for every class that it does not name."""

_DECIMAL_COMMA = "takes a decimal point, as in 0.5, and not a comma."
_ANCHORS: dict[str, Anchor] = {"bottom": "bottom", "centre": "centre", "center": "centre"}


def read_aspect(value: Any) -> float:
    """Returns width over height, from a number or from text such as `16:9`, `16/9` or `1920x1080`."""
    sides = [_number(side) for side in re.split("[:/xX\N{MULTIPLICATION SIGN}]", str(value), maxsplit=1)]
    width, height = sides if len(sides) == 2 else (sides[0], 1.0)
    if not (height > 0 and MIN_ASPECT <= width / height <= MAX_ASPECT):
        raise UserError(
            f"is the picture's width over its height, such as 16:9 or 1.78, from {MIN_ASPECT} to "
            f"{MAX_ASPECT}, and not {value!r}."
        )
    return width / height


def write_aspect(aspect: float) -> str | float:
    """Returns an aspect as a ratio such as `16:9`, if one of small whole numbers equals it."""
    ratio = Fraction(aspect).limit_denominator(16)
    return f"{ratio.numerator}:{ratio.denominator}" if float(ratio) == aspect else aspect


def read_anchor(value: Any) -> Anchor:
    """Returns the anchor that a word names, in either spelling."""
    if anchor := _ANCHORS.get(str(value).strip().lower()):
        return anchor
    raise UserError(f"is bottom or centre, and not {value!r}.")


def read_score_limit(value: Any) -> Limit:
    """Returns a `min_score`, from a number, a mapping by class, or text such as `person=0.6,car=40%`."""
    return _read_limit(value, _score)


def read_size_limit(value: Any) -> Limit:
    """Returns a `min_size` or `max_size`, from the same forms as `read_score_limit`."""
    return _read_limit(value, _size)


READERS: Mapping[str, Callable[[Any], Any]] = {
    "aspect": read_aspect,
    "anchor": read_anchor,
    "min_score": read_score_limit,
    "min_size": read_size_limit,
    "max_size": read_size_limit,
}
"""The reader of each setting that has forms of its own."""
TUNING = (*READERS, "ground")
"""The options that may change without interrupting a camera or a recording."""


def limit_for(limit: Limit | None, label: str, otherwise: float) -> float:
    """Returns a limit's number for one class, or `otherwise` if it has none."""
    if not isinstance(limit, dict):
        return otherwise if limit is None else limit
    numbers = {plain_label(name): number for name, number in limit.items()}
    return numbers.get(plain_label(label), numbers.get(OTHER_CLASSES, otherwise))


def without_tuning(options: CameraOptions) -> CameraOptions:
    """Returns the options with all of `TUNING` unset."""
    return replace(options, **dict.fromkeys(TUNING))


def named_classes(options: CameraOptions, shapes: Shapes) -> list[str]:
    """Returns every class that a camera's settings name, all of which its model must know."""
    cropped = (label for each in options.crop_purposes.values() for label in each.classes)
    return [*(options.classes or ()), *_limited_classes(options), *shapes.classes, *options.blur, *cropped]


def check_settings(options: CameraOptions, shapes: Shapes) -> None:
    """Raises `UserError` for settings that contradict each other, so that something could never count."""
    _check_sizes(options)
    reported = set(map(plain_label, options.classes or ()))
    counting: list[tuple[str, Line | Zone]] = [*shapes.full_lines.items(), *shapes.zones.items()]
    uses = [(f"{name!r} is to count", shape.classes) for name, shape in counting]
    uses += [(f"{name or 'search'!r} is for", each.classes) for name, each in options.crop_purposes.items()]
    for use, labels in uses:
        for label in labels:
            if reported and plain_label(label) not in reported:
                hint = suggestion(label, options.classes or ()) or " Add it there."
                raise UserError(f"{use} {label!r}, which the camera's `classes` leave out.{hint}")


def check_blur(model: Manifest, options: CameraOptions) -> None:
    """Raises `UserError` unless a model can find everything that a camera's `blur` is to hide."""
    if options.blur and model.is_motion:
        raise UserError("`blur` needs a model that also finds what stands still, which `motion` does not.")
    model.resolve_classes(options.blur)


def _limited_classes(options: CameraOptions) -> list[str]:
    """Returns the classes that a camera's limits name."""
    limits = options.min_score, options.min_size, options.max_size
    names = (name for limit in limits if isinstance(limit, dict) for name in limit)
    return [name for name in dict.fromkeys(names) if name != OTHER_CLASSES]


def _check_sizes(options: CameraOptions) -> None:
    """Raises `UserError` if `min_size` and `max_size` leave no size for some class."""
    for label in (OTHER_CLASSES, *_limited_classes(options)):
        least, most = limit_for(options.min_size, label, 0), limit_for(options.max_size, label, 1)
        if least > most or most == 0:
            which = "object" if label == OTHER_CLASSES else label
            raise UserError(f"With a min_size of {least:g} and a max_size of {most:g}, no {which} can pass.")


def _read_limit(value: Any, read_number: Callable[[Any], float]) -> Limit:
    numbers: dict[str, float] = {}
    for written, number in _pairs(value):
        name = OTHER_CLASSES if plain_label(written) == OTHER_CLASSES else written.strip()
        if plain_label(name) in map(plain_label, numbers):
            which = "all classes" if name == OTHER_CLASSES else repr(name)
            raise UserError(f"has two numbers for {which}.")
        numbers[name] = read_number(number)
    return numbers[OTHER_CLASSES] if set(numbers) == {OTHER_CLASSES} else numbers


def _pairs(value: Any) -> Iterable[tuple[str, Any]]:
    """Splits a limit into classes and their numbers, as they were typed."""
    if isinstance(value, Mapping):
        # In braces, YAML reads `car: 0,5` as `car: 0` and a key `5` without a value.
        if any(number is None and str(name).isdecimal() for name, number in value.items()):
            raise UserError(_DECIMAL_COMMA)
        return [(str(name), number) for name, number in value.items()]
    if not isinstance(value, str):
        return [(OTHER_CLASSES, value)]
    if re.search(r"(?<![\d.])\d+,\d+\b(?!\.|\s*=)", value):
        raise UserError(_DECIMAL_COMMA)
    parts = (part.replace(":", "=").rpartition("=") for part in re.split("[,;]", value))
    return [(name or OTHER_CLASSES, number) for name, _, number in parts]


def _score(value: Any) -> float:
    score = _share(value)
    if not 0 <= score <= 1:
        hint = f" For {score:g}%, give {score / 100:g}." if 1 < score <= 100 else ""
        raise UserError(f"is a score from 0 to 1, and not {value!r}.{hint}")
    return score


def _size(value: Any) -> float:
    size = _share(value)
    if not 0 <= size <= 1:
        in_pixels = size > 1 or "px" in str(value).lower()
        hint = " Divide pixels by the height: 54 pixels of 1080 are 0.05." if in_pixels else ""
        raise UserError(f"is a share of the picture's height, from 0 to 1, and not {value!r}.{hint}")
    return size


def _share(value: Any) -> float:
    """Returns a number that may be typed as a percentage, or NaN."""
    text = str(value).strip()
    return _number(text.removesuffix("%")) / 100 if text.endswith("%") else _number(text)


def _number(text: str) -> float:
    """Returns the number in a text, or NaN, which fails every check of a range."""
    try:
        return float(text)
    except ValueError:
        return math.nan
