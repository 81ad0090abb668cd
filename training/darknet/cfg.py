"""Reads Darknet's .cfg files, which have a section for the input and then one for each layer."""

import re
from collections.abc import Sequence
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.training.datasets.files import read_text

MAX_BYTES = 2**20
MAX_LAYERS = 2000
MAX_VALUE = 100_000
"""The limit on the magnitude of any number in a .cfg file."""


class Section:
    """One `[type]` of a .cfg file with its `name=value` options, all in lower case."""

    def __init__(self, layer_type: str, location: str) -> None:
        self.layer_type = layer_type
        self._location = location
        self.options: dict[str, str] = {}

    def error(self, reason: str) -> UserError:
        """Returns an error that names this section, and goes on with `reason`, such as "has no width"."""
        return UserError(f"[{self.layer_type}] at {self._location} {reason}.")

    def numbers(self, name: str, default: Sequence[float] | None = None) -> list[float]:
        """Returns an option's comma-separated numbers. Without a default, the option is required."""
        if name not in self.options:
            if default is None:
                raise self.error(f"has no {name}")
            return list(default)
        try:
            values = [float(part) for part in self.options[name].strip(", ").split(",")]
        except ValueError:
            values = []
        if not values or not all(abs(value) <= MAX_VALUE for value in values):
            raise self.error(f"has {name}={self.options[name]}, which is not numbers up to {MAX_VALUE}")
        return values

    def integer(self, name: str, default: int | None = None, minimum: int = 1) -> int:
        """Returns an option that is one whole number. Without a default, the option is required."""
        value, *others = self.numbers(name, None if default is None else [default])
        if others or value != int(value) or value < minimum:
            raise self.error(
                f"has {name}={self.options[name]}, which is not a whole number from {minimum} up"
            )
        return int(value)

    def flag(self, name: str) -> bool:
        """Returns whether an option is given and is not 0."""
        return self.integer(name, default=0, minimum=0) > 0


def read_cfg(path: Path) -> list[Section]:
    """Returns the sections of a .cfg file, of which the first is `[net]`."""
    sections: list[Section] = []
    for number, raw_line in enumerate(read_text(path, MAX_BYTES).lower().splitlines(), 1):
        line = re.split("[#;]", raw_line)[0].strip()
        location = f"line {number} of {path.name}"
        if heading := re.fullmatch(r"\[\s*(\w+)\s*\]", line):
            sections.append(Section(heading[1], location))
        elif line and sections:
            if not (option := re.fullmatch(r"(\w+)\s*=\s*(.*)", line)):
                raise UserError(f"{location} is neither a [section] nor name=value.")
            name, value = option.groups()
            sections[-1].options.setdefault(name, value)  # Of repeated options, Darknet takes the first.
    if not sections or sections[0].layer_type not in ("net", "network"):
        raise UserError(f"{path.name} does not start with [net], as a Darknet file does.")
    if len(sections) > MAX_LAYERS:
        raise UserError(f"{path.name} has more than {MAX_LAYERS} layers.")
    return sections
