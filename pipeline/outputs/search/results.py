"""What a search is asked, and what it gives."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.domain.messages import Attribute

DEFAULT_COUNT, MAX_COUNT = 20, 500


class TrackKey(NamedTuple):
    """The fields of a message that together name one track."""

    camera: str
    run: str
    id: int


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which tracks are searched, and how many are wanted. A field that is empty rules nothing out."""

    cameras: Collection[str] = ()
    labels: Collection[str] = ()
    times: Spans = field(default_factory=Spans.between)
    """One unbroken span."""
    count: int = DEFAULT_COUNT

    def __post_init__(self) -> None:
        if not 1 <= self.count <= MAX_COUNT:
            raise UserError(f"A search gives from 1 to {MAX_COUNT} tracks, not {self.count}.")


class Match(Struct, kw_only=True):
    """One track that a search found."""

    camera: str
    run: str
    id: int
    time: float
    """When its best crop was taken, in Unix seconds."""
    score: float
    """The cosine of the two vectors, which is at most 1. It is not a probability."""
    label: str
    attributes: dict[str, Attribute] | None
    """Those that it ended with."""
    has_picture: bool

    @property
    def key(self) -> TrackKey:
        return TrackKey(self.camera, self.run, self.id)


class Found(Struct):
    """The outcome of a search."""

    matches: list[Match]
    """The best comes first."""
    searched: int
    """How many tracks were compared."""
    notes: list[str]
    """Sentences about the tracks that were left out, or about why there are none."""
