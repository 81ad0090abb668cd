"""Finds the files that make a Darknet model, from either its .cfg or its .weights."""

from pathlib import Path
from typing import NamedTuple

from tracklane.engines.errors import UserError


class DarknetFiles(NamedTuple):
    """The paths of one Darknet model's files."""

    cfg: Path
    weights: Path
    names: list[Path]
    """The files of class names that may be this model's."""


def find_files(given: Path) -> DarknetFiles:
    """Finds the files beside `given` that belong to it. Raises `UserError` unless one pair fits.

    Darknet names the weights that it trains from `NAME.cfg` `NAME_final.weights` or `NAME_best.weights`.
    """
    beside = sorted(given.parent.iterdir())

    def with_suffix(suffix: str) -> list[Path]:
        return [file for file in beside if file.suffix.lower() == suffix]

    def belong(cfg: Path, weights: Path) -> bool:
        """Returns whether the weights are named after the .cfg."""
        return f"{weights.stem}_".lower().startswith(f"{cfg.stem}_".lower())

    if given.suffix.lower() == ".cfg":
        other = ".weights"
        pairs = [(given, file) for file in with_suffix(other) if belong(given, file)]
    else:
        other = ".cfg"
        pairs = [(file, given) for file in with_suffix(other) if belong(file, given)]
    pairs = [(cfg, weights) for cfg, weights in pairs if cfg.stem == weights.stem] or pairs
    if not pairs:
        raise UserError(f"{given} needs a {other} file of the same name beside it.")
    if len(pairs) > 1:
        names = ", ".join(file.name for pair in pairs for file in pair if file != given)
        raise UserError(f"{given} could go with any of {names}. Give the one to use as the model.")
    cfg, weights = pairs[0]
    all_names = with_suffix(".names")
    own_names = [file for file in all_names if file.stem == cfg.stem]
    return DarknetFiles(cfg, weights, own_names or all_names)
