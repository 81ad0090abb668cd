"""A camera's definition, its options, and the rules for its name."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.attributes import AttributeSettings, SearchSettings, SecondStage
from tracklane.pipeline.domain.crops import SEARCH
from tracklane.pipeline.domain.evidence import EvidenceSettings
from tracklane.pipeline.domain.ground import Ground
from tracklane.pipeline.domain.redaction import URL, looks_like_address, redact, secret_spans
from tracklane.pipeline.domain.shapes import Shapes

STATE_FORMAT = 7
"""The version of everything that is stored in Redis besides the public messages."""
MAX_NAME_BYTES = 200
MAX_CAMERAS = 10_000
MAX_MODELS = 256
MIN_FPS, MAX_FPS = 0.1, 1000
MIN_ASPECT, MAX_ASPECT = 0.1, 10

Positive = Annotated[int, Meta(ge=1, le=10**9)]
DetectEvery = Positive | Literal["auto"]
"""How often the detector runs: on every Nth frame, or as the motion in the picture calls for."""
Anchor = Literal["bottom", "centre"]
"""The point of a box at which its object is taken to stand: the middle of its bottom edge, or its centre."""
Limit = float | dict[str, float]
"""A bound on detections: one number for every class, or a number by class."""


class CameraOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings that a camera may take from shared defaults. None means that the default applies."""

    classes: tuple[str, ...] | None = None
    """The labels of the objects to track."""
    detect_every: DetectEvery | None = None
    max_fps: Annotated[float, Meta(ge=MIN_FPS, le=MAX_FPS)] | None = None
    fps: Annotated[float, Meta(ge=MIN_FPS, le=MAX_FPS)] | None = None
    """The frame rate of a source that has none of its own: a folder of still frames, or a snapshot URL."""
    keep_frames: Positive | None = None
    """How many messages Redis keeps in the camera's stream of tracks."""
    keep_events: Positive | None = None
    """How many messages Redis keeps in the camera's stream of events."""
    model: Annotated[str, Meta(min_length=1, max_length=4096)] | None = None
    """The camera's own model, in place of the default model: a name, or an absolute path."""
    guard: bool | None = None
    """Whether a specialised (student) model is spot-checked against its teacher. See `drift.guard`."""
    aspect: Annotated[float, Meta(ge=MIN_ASPECT, le=MAX_ASPECT)] | None = None
    """The displayed picture's width over its height. It overrides what the video itself says."""
    anchor: Anchor | None = None
    """Where an object stands, for lines, zones, ignored regions and the ground. By default, "bottom"."""
    min_score: Limit | None = None
    """The lowest score at which an object is reported, in place of the model's own threshold."""
    min_size: Limit | None = None
    """The least height of an object's box, as a share of the picture's height."""
    max_size: Limit | None = None
    """The greatest height of an object's box, as a share of the picture's height."""
    ground: Ground | None = None
    """The calibration that gives objects a position and a speed."""
    evidence: EvidenceSettings | None = None
    attributes: dict[str, AttributeSettings] | None = None
    """What to work out from each track's best crops, by the name that messages give it."""
    search: SearchSettings | bool | None = None
    """Whether each track's appearance goes into the history."""

    @property
    def search_settings(self) -> SearchSettings | None:
        return SearchSettings() if self.search is True else self.search or None

    @property
    def crop_purposes(self) -> dict[str, AttributeSettings | SearchSettings]:
        """What the tracks' best crops are taken for: each attribute by its name, and `crops.SEARCH`."""
        search = self.search_settings
        return {**(self.attributes or {}), **({SEARCH: search} if search else {})}

    @property
    def second_stages(self) -> list[SecondStage]:
        """The models and functions that are shown those crops."""
        return list(dict.fromkeys(filter(None, (each.second_stage for each in self.crop_purposes.values()))))

    @property
    def blur(self) -> tuple[str, ...]:
        """The classes to hide in every picture that is stored or served."""
        return (self.evidence and self.evidence.blur) or ()

    def over(self, defaults: "CameraOptions") -> "CameraOptions":
        """Returns these options, with each one that is None taken from `defaults`."""
        chosen = {name: getattr(self, name) for name in CameraOptions.__struct_fields__}
        if self.evidence and defaults.evidence:  # A camera that asks for clips keeps the defaults' `blur`.
            chosen["evidence"] = self.evidence.over(defaults.evidence)
        return CameraOptions(
            **{name: getattr(defaults, name) if value is None else value for name, value in chosen.items()}
        )


class Camera(Struct, frozen=True, kw_only=True):
    """One camera or recording, as the registry in Redis stores it and every stage reads it."""

    format: int = STATE_FORMAT
    name: str
    source: str
    """The URL, path or device as the user wrote it. It may hold a password or `${VARIABLE}`."""
    main_source: str | None = None
    """A live camera's larger stream, written as `source` is. Only evidence and crops are made from it."""
    live: bool
    """True for a live camera. False for a recording, which ends, and of which no frame may be dropped."""
    options: CameraOptions = CameraOptions()
    shapes: Shapes = Shapes()
    """The lines, zones and ignored regions that came with its definition."""
    drawn: Shapes = Shapes()
    """The shapes that were drawn in the web view. They outlast a run, and changes to the configuration."""
    start_time: float | None = None
    """When a recording's first frame was taken, in Unix seconds."""
    expected_frames: int | None = None
    """How many frames a recording's headers promise."""
    footage: str = ""
    """A fingerprint of a recording's content, by which the history knows it again. Empty if there is none."""
    owner: str | None = None
    """The ID of the `tracklane run` that was given this camera. None when it was added by command."""
    configured: bool = False
    """Whether it came from a configuration file. If so, it is removed when that file drops it."""

    # The registry fills in the rest.
    added: int = 0
    """When the camera was added, in microseconds on Redis's clock. Tells apart cameras that reuse a name."""
    run: str = ""
    """The `run` field of its messages, which changes whenever its frames are numbered afresh."""
    ended: bool = False
    """Whether it is a recording that has been processed to its end."""
    restarts: int = 0
    """How often it has started again because Redis lost its state."""
    first_added: int = 0
    """Its first `added`, if a removed camera had its name before. Its events' numbers are above this."""

    @property
    def is_given(self) -> bool:
        """Whether a command line or a configuration file defines it, and would undo any other change."""
        return bool(self.owner or self.configured)

    @property
    def all_shapes(self) -> Shapes:
        """The defined and the drawn shapes together. On a clash of names, the defined one wins."""
        return self.shapes.over(self.drawn)

    @property
    def origin(self) -> float:
        """The `time` of a recording's first frame, in Unix seconds."""
        return self.added / 1e6 if self.start_time is None else self.start_time

    def as_update_of(self, listed: "Camera") -> "Camera":
        """Returns this definition with the registry's fields of the `listed` camera, except for `ended`."""
        kept = "added", "run", "drawn", "restarts", "first_added"
        return replace(self, **{name: getattr(listed, name) for name in kept})

    def with_defaults(self, defaults: CameraOptions) -> "Camera":
        """Returns this camera with its unset options taken from `defaults`."""
        return replace(self, options=self.options.over(defaults))


def run_name(microseconds: int) -> str:
    """Returns the name of a run that begins at this Unix time. It is that time, in base 36."""
    name = ""
    while microseconds:  # NumPy could do this, but is too slow to import for a command's start.
        microseconds, digit = divmod(microseconds, 36)
        name = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + name
    return name


def split_classes(text: str) -> tuple[str, ...]:
    """Splits a list of class labels that is separated by commas or semicolons."""
    return tuple(name.strip() for name in text.replace(";", ",").split(",") if name.strip())


def check_name(name: str) -> None:
    """Raises `UserError` unless `name` can name a camera."""
    # Names are public, so a source that is typed in a name's place must not become one.
    if secret_spans(name) and (URL.search(name) or ("@" in name and looks_like_address(name))):
        raise UserError(f"{redact(name)!r} cannot name a camera: it is a source, and the name comes first.")
    if not name.strip() or not name.isprintable():
        raise UserError(f"{name!r} cannot name a camera: a name is printable text on one line.")
    if name.startswith("}"):  # The camera's Redis keys would have an empty hash tag.
        raise UserError(f"{name!r} cannot name a camera: a name does not start with '}}'.")
    if len(file_stem(name).encode()) > MAX_NAME_BYTES:
        raise UserError(f"The camera name {name[:20]!r}... is longer than {MAX_NAME_BYTES} bytes.")


def file_stem(name: str) -> str:
    """Returns a camera's name, percent-encoded just enough to be a file name that no other camera has."""
    stem = name.replace("%", "%25").replace("/", "%2F")
    if stem.endswith(".events"):  # Its tracks would be written to another camera's file of events.
        return stem.removesuffix(".events") + "%2Eevents"
    return stem
