"""The values of an attribute by which a report is grouped.

All of a track's events count under one value, which is that of its last event with any attributes. That is
the final vote once the track has ended, and an event at the start of a track may know nothing yet.
"""

from collections.abc import Collection, Mapping

from tracklane.pipeline.domain.messages import Attribute

NO_VALUE = "(none)"
NOT_KEPT = "(not kept)"
"""Stands for the values of counts that have outlived their events."""


class TrackValues(dict[int | None, str]):
    """One attribute's value by track ID. Any track that is not in it has `NO_VALUE`."""

    def __init__(self, attribute: str) -> None:
        super().__init__()
        self._attribute = attribute

    def __missing__(self, track: int | None) -> str:
        return NO_VALUE

    def add(self, track: int | None, attributes: Mapping[str, Attribute]) -> None:
        """Takes the attributes of a track's next event that has any."""
        known = attributes.get(self._attribute)
        self[track] = (known and known.value) or NO_VALUE


def heading_of(attribute: str, others: Collection[str]) -> str:
    """Returns the heading of an attribute's column, which differs from the `others`."""
    is_plain = attribute[:1].isalnum() and attribute not in others
    return attribute if is_plain else f"attribute {attribute}"
