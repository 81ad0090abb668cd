"""Turns objects' attributes into columns, for tables and for `supervision`."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tracklane.pipeline.domain.messages import Attribute

Column = tuple[str, list[Any]]
"""A name, and a cell for each object. A cell is None where the attribute is not known."""


def attribute_columns(
    objects: Sequence[Mapping[str, Attribute] | None], names: Iterable[str] = ()
) -> Iterator[tuple[Column, Column]]:
    """Yields the values and the scores of each attribute that is in `names`, or that an object has."""
    for name in dict.fromkeys(itertools.chain(names, *filter(None, objects))):
        cells = [each.get(name) if each else None for each in objects]
        yield (
            (f"{name}_value", [cell and cell.value for cell in cells]),
            (f"{name}_score", [cell and cell.score for cell in cells]),
        )
