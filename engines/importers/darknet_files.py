"""Finds the files that make a Darknet model, from either its .cfg or its .weights."""

from pathlib import Path
from typing import NamedTuple

from tracklane.engines.errors import UserError


class DarknetFiles(NamedTuple):
    cfg: Path
    weights: Path
    names: list[Path]
    """Lists of class names that may be this model's."""


def find_files(given: Path) -> DarknetFiles:
    """Darknet names what it trains `NAME_final.weights` or `NAME_best.weights`, after `NAME.cfg`."""
    beside = sorted(given.parent.iterdir())

    def having(suffix: str) -> list[Path]:
        return [file for file in beside if file.suffix.lower() == suffix]

    def belong(cfg: Path, weights: Path) -> bool:
        return f"{weights.stem}_".lower().startswith(f"{cfg.stem}_".lower())

    if given.suffix.lower() == ".cfg":
        pairs, other = [(given, file) for file in having(".weights") if belong(given, file)], ".weights"
    else:
        pairs, other = [(file, given) for file in having(".cfg") if belong(file, given)], ".cfg"
    pairs = [pair for pair in pairs if pair[0].stem == pair[1].stem] or pairs
    if not pairs:
        raise UserError(f"{given} needs a {other} file of the same name beside it.")
    if len(pairs) > 1:
        names = ", ".join(file.name for pair in pairs for file in pair if file != given)
        raise UserError(f"{given} could go with any of {names}. Give the one to use as the model.")
    cfg, weights = pairs[0]
    return DarknetFiles(
        cfg, weights, [file for file in having(".names") if file.stem == cfg.stem] or having(".names")
    )
