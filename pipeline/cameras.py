"""A camera as the user describes it, and as the pipeline reports on it."""

import math
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from engines.errors import UserError
from pipeline.redaction import URL, looks_like_address, redact, secret_spans
from pipeline.shapes import Shapes

STATE_FORMAT = 4
"""The version of everything that is stored in Redis besides the public messages."""
MAX_NAME_BYTES = 200
MAX_CAMERAS = 10_000
MAX_MODELS = 256
LEAST_FPS, MOST_FPS = 0.1, 1000

Positive = Annotated[int, Meta(ge=1, le=10**9)]
DetectEvery = Positive | Literal["auto"]


class CameraOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None leaves the choice to the defaults."""

    classes: tuple[str, ...] | None = None
    detect_every: DetectEvery | None = None
    max_fps: Annotated[float, Meta(ge=LEAST_FPS, le=MOST_FPS)] | None = None
    fps: Annotated[float, Meta(ge=LEAST_FPS, le=MOST_FPS)] | None = None
    """The rate of a source that has none of its own: a folder of still frames, or a snapshot URL."""
    keep_frames: Positive | None = None
    keep_events: Positive | None = None
    model: Annotated[str, Meta(min_length=1, max_length=4096)] | None = None
    """In place of the common one. A path is absolute."""
    guard: bool | None = None

    def over(self, defaults: "CameraOptions") -> "CameraOptions":
        chosen = {name: getattr(self, name) for name in CameraOptions.__struct_fields__}
        return CameraOptions(
            **{name: getattr(defaults, name) if value is None else value for name, value in chosen.items()}
        )


class Camera(Struct, frozen=True, kw_only=True):
    format: int = STATE_FORMAT
    name: str
    source: str
    """As written: it may hold a password or `${VARIABLE}`."""
    live: bool
    """Else it is a recording, which ends and of which no frame may be dropped."""
    options: CameraOptions = CameraOptions()
    shapes: Shapes = Shapes()
    """Those that it was given with."""
    drawn: Shapes = Shapes()
    """Those added in the web view. They outlast a run, and a change to its file."""
    start_time: float | None = None
    expected_frames: int | None = None
    owner: str | None = None
    """The `tracklane run` that was given this camera. None when it was added by command."""
    configured: bool = False
    """It came from a configuration file, and goes when that no longer names it."""

    # The registry fills in the rest.
    added: int = 0
    """Microseconds on Redis's clock. Tells apart cameras that had one name in turn."""
    run: str = ""
    ended: bool = False
    restarts: int = 0
    """How often Redis has lost its state."""

    @property
    def all_shapes(self) -> Shapes:
        return self.shapes.over(self.drawn)

    def in_place_of(self, listed: "Camera") -> "Camera":
        """These settings, with what the registry keeps of the `listed` camera that they are to change."""
        return replace(self, added=listed.added, run=listed.run, drawn=listed.drawn, restarts=listed.restarts)

    def with_defaults(self, defaults: CameraOptions) -> "Camera":
        return replace(self, options=self.options.over(defaults))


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


class Bookmark(Struct, frozen=True):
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
    bookmark: Bookmark | None = None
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


def split_classes(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.replace(";", ",").split(",") if name.strip())


def check_name(name: str) -> None:
    # Names are public, so a source that is typed in a name's place must not become one.
    if secret_spans(name) and (URL.search(name) or ("@" in name and looks_like_address(name))):
        raise UserError(f"{redact(name)!r} cannot name a camera: it is a source, and the name comes first.")
    if not name.strip() or not name.isprintable():
        raise UserError(f"{name!r} cannot name a camera: a name is printable text on one line.")
    if name.startswith("}"):  # It would leave its keys an empty hash tag.
        raise UserError(f"{name!r} cannot name a camera: a name does not start with '}}'.")
    if len(file_stem(name).encode()) > MAX_NAME_BYTES:
        raise UserError(f"The camera name {name[:20]!r}... is longer than {MAX_NAME_BYTES} bytes.")


def file_stem(name: str) -> str:
    """A camera's name, percent-encoded just enough to be a file name that no other camera has."""
    stem = name.replace("%", "%25").replace("/", "%2F")
    return stem.removesuffix(".events") + "%2Eevents" if stem.endswith(".events") else stem
