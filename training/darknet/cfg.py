"""A .cfg file: a section for the input, then one for each layer."""

import re
from collections.abc import Sequence
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.training.datasets.files import read_text

MAX_BYTES, MAX_LAYERS, MAX_VALUE = 2**20, 2000, 100_000


class Section:
    def __init__(self, kind: str, place: str) -> None:
        self.kind, self._place = kind, place
        self.options: dict[str, str] = {}

    def refusal(self, reason: str) -> UserError:
        return UserError(f"[{self.kind}] at {self._place} {reason}.")

    def numbers(self, name: str, default: Sequence[float] | None = None) -> list[float]:
        if name not in self.options:
            if default is None:
                raise self.refusal(f"has no {name}")
            return list(default)
        try:
            values = [float(part) for part in self.options[name].strip(", ").split(",")]
        except ValueError:
            values = []
        if not values or not all(abs(value) <= MAX_VALUE for value in values):
            raise self.refusal(f"has {name}={self.options[name]}, which is not numbers up to {MAX_VALUE}")
        return values

    def whole(self, name: str, default: int | None = None, least: int = 1) -> int:
        value, *more = self.numbers(name, None if default is None else [default])
        if more or value != int(value) or value < least:
            raise self.refusal(
                f"has {name}={self.options[name]}, which is not a whole number from {least} up"
            )
        return int(value)


def read_cfg(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, raw in enumerate(read_text(path, MAX_BYTES).lower().splitlines(), 1):
        line, place = re.split("[#;]", raw)[0].strip(), f"line {number} of {path.name}"
        if heading := re.fullmatch(r"\[\s*(\w+)\s*\]", line):
            sections.append(Section(heading[1], place))
        elif sections and (option := re.fullmatch(r"(\w+)\s*=\s*(.*)", line)):
            sections[-1].options.setdefault(option[1], option[2])  # Darknet takes the first.
        elif line and sections:
            raise UserError(f"{place} is neither a [section] nor name=value.")
    if not sections or sections[0].kind not in ("net", "network"):
        raise UserError(f"{path.name} does not start with [net], as a Darknet file does.")
    if len(sections) > MAX_LAYERS:
        raise UserError(f"{path.name} has more than {MAX_LAYERS} layers.")
    return sections
