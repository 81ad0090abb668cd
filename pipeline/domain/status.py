"""How far a camera's results have come, as it is stored beside them."""

import math
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from tracklane.pipeline.domain.cameras import STATE_FORMAT, Camera


class State(StrEnum):
    STARTING = "starting"
    ONLINE = "online"
    DEGRADED = "degraded"
    OFFLINE = "offline"
    ENDED = "ended"
    FAILED = "failed"


Place = tuple[str, float]
"""A file's name, and a timestamp in it."""


class Position(Struct, frozen=True):
    """The newest frame that a stage has passed on."""

    frame: int = -1
    pts: float = 0.0
    time: float = 0.0
    place: Place | None = None
    """Known to the decoder of a file that is played as a live camera."""
    fingerprint: int = 0
    """Known to the decoder of a live camera."""


class Keyframe(Struct, frozen=True):
    """Where decoding of a recording can start, and what was wrong with it up to there."""

    file: str
    packet: int
    pts: float
    faults: tuple[str, ...]
    damaged_packets: int


class ResumePoint(Struct, frozen=True):
    """All that a decoder needs to go on with a recording exactly as another would have."""

    keyframe: Keyframe
    frame: int
    next_pts: float
    """The first that `max_fps` lets through."""
    frames_undetected: int
    restless_cells: list[int]


class LineTotals(Struct, rename={"inward": "in", "outward": "out"}):
    inward: int = 0
    outward: int = 0


class ZoneTotals(Struct):
    entered: int = 0
    inside: int = 0
    dwell_exceeded: int = 0


class GuardState(Struct, frozen=True):
    """What the audits have shown of a camera's student."""

    digest: str
    audited_pts: float
    audits: int = 0
    doubt: float = 0.0
    hurry: int = 0
    """How many audits in a row have left doubt of a student that is serving."""
    suspended: bool = False
    """The teacher serves in its place."""
    agreed: float = 0.0
    objects: float = 0.0
    """Both count the recent audits most."""

    @property
    def agreement(self) -> float:
        return self.agreed / self.objects if self.objects else math.nan


class Status(Struct, kw_only=True):
    """How far a camera's results have come. Committed together with them."""

    format: int = STATE_FORMAT
    added: int
    run: str
    live: bool
    state: State = State.STARTING
    detail: str = ""
    position: Position = Position()
    detected_frame: int | None = None
    model: str = ""
    bookmark: ResumePoint | None = None
    events: int = 0
    """The number in the newest event's ID."""
    frames_detected: int = 0
    frames_dropped: int = 0
    pictures_set_aside: int = 0
    detector_failing: bool = False
    """The newest picture was set aside."""
    tracks: dict[str, int] = {}
    """How many have started, by label."""
    in_view: dict[str, int] = {}
    lines: dict[str, dict[str, LineTotals]] = {}
    """By name, then by label."""
    zones: dict[str, dict[str, ZoneTotals]] = {}
    reconnects: int = 0
    frozen_seconds: float = 0.0
    guard: GuardState | None = None
    held_up: bool = False
    """Its frames go unpublished for a cause in Tracklane and not in the camera, which `detail` names."""

    @classmethod
    def of(cls, camera: Camera, last: "Status | None") -> "Status":
        """The status of `camera`, given the last one under its name. Within one run the counts carry on."""
        if last is None or last.run != camera.run:
            return cls(added=camera.added, run=camera.run, live=camera.live)
        if last.added != camera.added:
            return replace(
                last, format=STATE_FORMAT, added=camera.added, state=State.STARTING, detail="", held_up=False
            )
        return replace(last, format=STATE_FORMAT)

    @property
    def frames(self) -> int:
        return self.position.frame + 1
