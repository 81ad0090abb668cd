"""What a camera's processor saves with each commit, so that another worker can carry on from there."""

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from tracklane.engines.manifest import Size
from tracklane.pipeline.analytics.counter import CounterState
from tracklane.pipeline.analytics.speed import SpeedState
from tracklane.pipeline.domain.cameras import STATE_FORMAT
from tracklane.pipeline.domain.journal import TrackPath
from tracklane.pipeline.domain.messages import TrackedObject
from tracklane.pipeline.domain.stage_messages import RequestId
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.processor.attributes import AttributeState
from tracklane.pipeline.tracking.algorithm import Tracker
from tracklane.pipeline.tracking.records import TRACK
from tracklane.pipeline.tracking.state import TrackerState, from_columns, to_columns

_DOUBLE_FIELDS = [name for name in TRACK.names or () if TRACK[name].base == np.float64]
_HIGH_HALF = np.uint64(0xFFFFFFFF_00000000)


class Pause(Struct, frozen=True):
    """A stretch of still frames that repeat one frame's objects, while the tracker and the counter wait."""

    objects: list[TrackedObject]
    size: Size
    aspect: float
    until: float
    """The timestamp from which a frame is tracked again, even if it is still."""


class Checkpoint(Struct, kw_only=True):
    """A processor's state besides the camera's `Status`. The defaults are those of a new camera."""

    format: int = STATE_FORMAT
    tracker: TrackerState = field(default_factory=lambda: Tracker().save())
    handled: StreamId = field(default_factory=StreamId)
    """See `FrameSynchronizer.handled`."""
    awaited: RequestId | None = None
    """See `FrameSynchronizer.awaited`."""
    counter: CounterState = field(default_factory=CounterState)
    class_ids: dict[str, int] = {}
    """Each label's index in the class list of the model that last detected it."""
    filter: int = 0
    """The checksum of the `DetectionFilter` that the tracks have passed."""
    sightings: list[TrackedObject] = []
    """Each track as it was last published."""
    speeds: SpeedState | None = None
    pts: float | None = None
    """The timestamp that the tracks have reached. None means that of the newest published frame."""
    pause: Pause | None = None
    trails: list[TrackPath] = []
    attributes: AttributeState | None = None

    def rounded(self) -> "Checkpoint":
        """Returns a copy that compresses better, since its tracks' numbers keep only six digits."""
        tracks = from_columns(self.tracker.columns, np.zeros(len(self.tracker.labels), np.int64))
        for name in _DOUBLE_FIELDS:
            tracks[name].view(np.uint64)[...] &= _HIGH_HALF
        return replace(self, tracker=replace(self.tracker, columns=to_columns(tracks)))
