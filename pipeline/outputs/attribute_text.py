"""Writes an object's attributes for people to read."""

from collections.abc import Mapping

from tracklane.pipeline.domain.attributes import MAX_VALUE_LENGTH
from tracklane.pipeline.domain.messages import Attribute


def attributes_text(attributes: Mapping[str, Attribute] | None, max_length: int = MAX_VALUE_LENGTH) -> str:
    """Returns one line such as "helmet: no, type: van". A value is cut to `max_length` characters."""
    return ", ".join(
        f"{name}: {_one_line(each.value, max_length)}" for name, each in (attributes or {}).items()
    )


def _one_line(value: str, max_length: int) -> str:
    """Text that was read from a picture may hold line breaks and control characters."""
    line = value if value.isprintable() else "".join(each if each.isprintable() else " " for each in value)
    return line if len(line) <= max_length else f"{line[: max_length - 3]}..."
