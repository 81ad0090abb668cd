"""A camera's status: how far its results have come, how it is doing, and its totals.

It is committed to Redis together with the results that it describes. Each of its parts has one writer.
"""

import math
from enum import StrEnum

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from tracklane.pipeline.domain.cameras import STATE_FORMAT, Camera
from tracklane.pipeline.domain.far import FarState
from tracklane.pipeline.domain.stillness import StillDecoding

FilePosition = tuple[str, float]
"""A file's name, and a timestamp within that file in seconds."""


class State(StrEnum):
    """The one-word summary of how a camera is doing."""

    STARTING = "starting"
    ONLINE = "online"
    DEGRADED = "degraded"
    OFFLINE = "offline"
    ENDED = "ended"
    FAILED = "failed"

    @property
    def is_final(self) -> bool:
        """Whether this is the state of a recording that will publish nothing more."""
        return self in (State.ENDED, State.FAILED)

    @property
    def is_blind(self) -> bool:
        """Whether the camera's frames are awaited, so that the occupancy of its zones is unknown."""
        return self in (State.STARTING, State.OFFLINE)


class Position(Struct, frozen=True):
    """The newest frame that a stage has passed on. `frame` is -1 before the first."""

    frame: int = -1
    pts: float = 0.0
    """Seconds into the stream."""
    time: float = 0.0
    """Unix seconds."""
    file_position: FilePosition | None = field(default=None, name="place")
    """Where a file that is played as a live camera has got to. Only its decoder knows this."""
    fingerprint: int = 0
    """A checksum of a live frame's packet, by which two decoders recognise the same frame."""


class Keyframe(Struct, frozen=True):
    """A frame at which the decoding of a recording can start, and the damage that was found before it."""

    file: str
    packet: int
    """The index of the frame's packet within `file`."""
    pts: float
    faults: tuple[str, ...]
    damaged_packets: int


class ResumePoint(Struct, frozen=True, omit_defaults=True):
    """Everything that a decoder needs to continue a recording exactly as another decoder would have."""

    keyframe: Keyframe
    frame: int
    next_pts: float
    """The earliest timestamp that `max_fps` lets through next."""
    frames_undetected: int
    """How many frames have passed since the detector last ran."""
    restless_cells: list[int]
    """The cells of the change detector's grid that never stop changing, such as those of a clock."""
    far: FarState = FarState()
    changes_owed: int = 0
    """How many changes the packets must show, after missing one, before any is left undecoded again."""


class Health(Struct):
    """How a camera is doing. `ResultBuilder` writes it."""

    state: State = State.STARTING
    detail: str = ""
    """The reason for the state, as a clause such as "the stream stalled". Empty when all is well."""
    held_up: bool = False
    """True when the fault that keeps frames from being published is in Tracklane, not in the camera."""
    reconnects: int = 0
    frozen_seconds: float = 0.0
    """For how long the camera has been sending one and the same picture."""
    still_decoding: StillDecoding = StillDecoding.UNKNOWN


class Published(Struct):
    """What has been published for a camera so far. `ResultBuilder` writes it."""

    position: Position = Position()
    resume_point: ResumePoint | None = field(default=None, name="bookmark")
    event_number: int = field(default=0, name="events")
    """The number in the newest event's ID."""
    frames_dropped: int = 0
    tracks: dict[str, int] = {}
    """How many tracks have started, by label."""
    in_view: dict[str, int] = {}
    """How many objects the newest frame holds, by label."""
    watched_since: float | None = None
    """The Unix time from which frames have been tracked without a gap, but not yet put in the journal."""
    frame_seconds: float = 0.0
    """The time between the newest frames. 0 until there have been two."""

    @property
    def frames(self) -> int:
        """How many frames have been published."""
        return self.position.frame + 1


class DetectorStats(Struct):
    """What the detector has done for a camera. `CameraProcessor` writes it."""

    model: str = ""
    """The name of the model whose detections are the newest."""
    detected_frame: int | None = None
    """The newest frame whose detections have been used."""
    frames_detected: int = 0
    pictures_set_aside: int = 0
    """How many pictures the detector has failed on."""
    failing: bool = field(default=False, name="detector_failing")
    """True if the detector failed on the newest picture."""


class LineTotals(Struct, rename={"inward": "in", "outward": "out"}):
    """How many objects of one class have crossed a line, in each direction."""

    inward: int = 0
    outward: int = 0


class ZoneTotals(Struct):
    """How many objects of one class have entered a zone, are in it now, and have stayed too long.

    While the camera's state `is_blind`, `inside` is out of date, and must not be shown.
    """

    entered: int = 0
    inside: int = 0
    dwell_exceeded: int = 0


class Counts(Struct):
    """The totals of a camera's lines and zones, by name and then by label. `Counter` writes it."""

    lines: dict[str, dict[str, LineTotals]] = {}
    zones: dict[str, dict[str, ZoneTotals]] = {}


class GuardState(Struct, frozen=True):
    """The drift guard's state: how well a camera's student model agrees with its teacher.

    An audit runs both models on one frame and compares their detections. `drift.guard.Guard` writes this
    state.
    """

    student: str = field(name="digest")
    """The digest of the student's bundle."""
    audited_pts: float
    """The timestamp of the newest audited frame."""
    audits: int = 0
    shortfall: float = field(default=0.0, name="doubt")
    """The CUSUM statistic: by how many objects the student's agreement has fallen short of that expected."""
    doubtful_audits: int = field(default=0, name="hurry")
    """How many audits in a row have left a shortfall while the student was serving."""
    suspended: bool = False
    """True while the teacher serves in the student's place."""
    agreed: float = 0.0
    """The number of objects that both models found, as an exponentially decaying sum over audits."""
    objects: float = 0.0
    """The mean of the two models' object counts, summed in the same way as `agreed`."""

    @property
    def agreement(self) -> float:
        """The share of objects on which the models have lately agreed, or NaN if there were none."""
        return self.agreed / self.objects if self.objects else math.nan


class _Header(Struct, kw_only=True):
    """The stored fields of a status that belong to none of its parts."""

    format: int = STATE_FORMAT
    added: int
    run: str
    live: bool
    guard: GuardState | None = None


class Status(Struct, kw_only=True):
    """A camera's whole status. `added`, `run` and `live` are those of the `Camera` that it is for."""

    added: int
    run: str
    live: bool
    health: Health = field(default_factory=Health)
    published: Published = field(default_factory=Published)
    detector: DetectorStats = field(default_factory=DetectorStats)
    counts: Counts = field(default_factory=Counts)
    guard: GuardState | None = None

    @classmethod
    def of(cls, camera: Camera, last: "Status | None") -> "Status":
        """Returns the status with which to start or resume a camera. `last` is the one stored under its name.

        The status is blank unless `last` has the camera's `run`, in which case the totals carry on. If the
        camera was added again within that run, its state goes back to `STARTING`.
        """
        if last is None or last.run != camera.run:
            return cls(added=camera.added, run=camera.run, live=camera.live)
        if last.added != camera.added:
            starting = replace(last.health, state=State.STARTING, detail="", held_up=False)
            return replace(last, added=camera.added, health=starting)
        return last

    def to_json(self) -> bytes:
        """Returns the stored form: one flat JSON object with the fields of all the parts."""
        header = _Header(added=self.added, run=self.run, live=self.live, guard=self.guard)
        fields: dict[str, object] = {}
        for part in (header, self.health, self.published, self.detector, self.counts):
            fields |= msgspec.to_builtins(part)
        return msgspec.json.encode(fields)

    @classmethod
    def from_json(cls, text: bytes) -> "Status":
        """Reads the stored form. Each part takes its own fields, and ignores the others."""
        header = msgspec.json.decode(text, type=_Header)
        return cls(
            added=header.added,
            run=header.run,
            live=header.live,
            health=msgspec.json.decode(text, type=Health),
            published=msgspec.json.decode(text, type=Published),
            detector=msgspec.json.decode(text, type=DetectorStats),
            counts=msgspec.json.decode(text, type=Counts),
            guard=header.guard,
        )
