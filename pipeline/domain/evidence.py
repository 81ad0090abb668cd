"""The settings for evidence: which events get a snapshot or a clip, what is blurred, and how much is kept."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from tracklane.pipeline.domain.messages import EventMessage

OBJECT_EVENTS = "track_started", "track_ended", "line_crossed", "zone_entered", "zone_left", "dwell_exceeded"
"""The types of event that can have evidence."""
DEFAULT_EVENTS = "line_crossed", "zone_entered", "dwell_exceeded"
MAX_CLIP_SECONDS = 60
MAX_MERGED_SECONDS = 20.0
"""Events whose clips would overlap share one clip, if they are within this time of the first of them."""
BLUR_DETECTION_SECONDS = 0.4
"""With `blur`, a scene that is not still is detected at least this often."""
_SPARE_SECONDS = 30.0
"""How far the making of a live camera's evidence may fall behind, before its video is gone."""

Seconds = Annotated[float, Meta(ge=0, le=MAX_CLIP_SECONDS)]


class ClipLength(Struct, frozen=True, kw_only=True):
    """How many seconds a clip shows before its event, and after it."""

    before: Seconds = 5
    after: Seconds = 5


class EvidenceSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A camera's `evidence`. None means that the value comes from the defaults."""

    events: tuple[str, ...] | None = None
    """The types of event that get evidence. By default, `DEFAULT_EVENTS`."""
    snapshot: bool | None = None
    """By default there are snapshots if `events` or `clip` is given, so that `blur` alone stores nothing."""
    clip: ClipLength | bool | None = None
    blur: tuple[str, ...] | None = None
    """The classes to hide in every picture that is stored or served."""
    annotated: Literal[True] | None = None
    """Set by `--snapshots`, which draws a picture of every event. No configuration file can set it."""

    def over(self, defaults: "EvidenceSettings") -> "EvidenceSettings":
        """Returns these settings, with each one that is None taken from `defaults`."""
        return replace(defaults, **{name: value for name, value in asdict(self).items() if value is not None})

    @property
    def clip_length(self) -> ClipLength | None:
        return ClipLength() if self.clip is True else self.clip or None

    @property
    def has_snapshots(self) -> bool:
        return bool(self.events or self.clip) if self.snapshot is None else self.snapshot

    @property
    def is_stored(self) -> bool:
        """Whether any event gets a snapshot or a clip."""
        return self.events != () and (self.has_snapshots or bool(self.clip))

    @property
    def needs_video(self) -> bool:
        """Whether anything is stored, here or by `--snapshots`."""
        return self.is_stored or bool(self.annotated)

    @property
    def buffer_seconds(self) -> float:
        """For how long a live camera's video is kept in Redis."""
        clip = self.clip_length
        return _SPARE_SECONDS + (clip.before + MAX_MERGED_SECONDS + clip.after if clip else 0)

    def wants_snapshot(self, event: EventMessage) -> bool:
        return self.has_snapshots and self._is_chosen(event)

    def wants_clip(self, event: EventMessage) -> bool:
        return bool(self.clip) and self._is_chosen(event)

    def _is_chosen(self, event: EventMessage) -> bool:
        return event.type in (DEFAULT_EVENTS if self.events is None else self.events)


class EvidenceLimits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The top-level `evidence` section of the configuration file, which bounds the folder of evidence."""

    max_gb: Annotated[float, Meta(gt=0, le=1e6)] = 10
    """The size past which the oldest files are deleted."""
    keep_days: Annotated[float, Meta(gt=0, le=100_000)] | None = None
    """The age past which files are deleted. None keeps them for as long as there is room."""


class SnapshotFolder(Struct, frozen=True):
    """Where `--snapshots` puts its pictures, and how much they may take."""

    path: str
    megabytes: float


class BlurSpan(Struct, array_like=True):
    """A stretch of a camera's video, and the boxes that hide the classes of its `blur` throughout."""

    start: float
    end: float
    """These are the `pts` of its first and its last frame."""
    last_frame: int
    classes: tuple[str, ...]
    boxes: list[list[float]]
    """Left, top, right and bottom, as shares of the upright picture. They may reach beyond it."""
