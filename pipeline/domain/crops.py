"""What the stages send each other about a track's best crops.

The tracker chooses a crop, and orders it from the decoder, which has the pixels. The decoder cuts it, and
queues it for each model that is to see it. Each answer goes to the camera's inbox.
"""

import time
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from tracklane.engines.manifest import Box
from tracklane.pipeline.domain.journal import Appearance

SEARCH = ""
"""The purpose of a crop that is for `search`. Any other purpose is an attribute's name."""
MAX_CROP_SIDE = 512
"""A crop is scaled down to this many pixels, which is more than second-stage models take."""
LIVE_PATIENCE_SECONDS = 10.0
"""For how long a live camera's crop is worth answering."""


class Candidate(NamedTuple):
    """A track's box in one detected frame, from which a crop could be cut."""

    frame: int
    box: Box
    """As fractions of the upright picture."""
    quality: float
    """How large, whole and unhidden the object is. Only the decoder can tell how sharp."""


class CropId(NamedTuple):
    """Identifies one crop of a track for one purpose. IDs sort in the order of their frames."""

    frame: int
    """The frame of the order's last candidate."""
    track: int
    purpose: str


class CropOrder(Struct, array_like=True):
    """A tracker's order to cut a track's crop from the best of some candidates."""

    track: int
    label: str
    candidates: list[Candidate]
    """Oldest first."""
    models: dict[str, str]
    """For each purpose, the name under which its model is served. Empty for a search by colours."""

    @property
    def ids(self) -> list[CropId]:
        return [CropId(self.candidates[-1].frame, self.track, purpose) for purpose in self.models]


class CropNote(Struct, array_like=True):
    """What travels with a crop's pixels to its model."""

    id: CropId
    label: str
    model: str
    """As in `CropOrder.models`."""
    frame: int
    time: float
    """These two are of the frame that it was cut from."""
    quality: float
    """The candidate's, times its sharpness."""
    live: bool
    keeps_picture: bool

    def is_stale(self, queued: float) -> bool:
        """Returns whether the tracker has given up on a crop that has waited since a Unix time."""
        return self.live and time.time() - queued > LIVE_PATIENCE_SECONDS


class Outcome(IntEnum):
    """What became of a crop."""

    ANSWERED = 0
    SKIPPED = 1
    """Its frame was gone, its model was not ready, or it waited too long. Another may do better."""
    FAILED = 2
    """Its model could not be loaded, or failed on it."""


class CropResult(Struct, tag=True, omit_defaults=True):
    """The answer about one crop, for the camera's tracker."""

    id: CropId
    outcome: Outcome = Outcome.ANSWERED
    quality: float = 0.0
    scores: dict[str, float] = {}
    """An attribute's likeliest values, each with its probability. Empty if the crop shows none."""
    appearance: Appearance | None = None
