"""A camera as the user describes it, and as the pipeline reports on it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.redaction import URL, looks_like_address, redact, secret_spans
from tracklane.pipeline.domain.shapes import Shapes

STATE_FORMAT = 4
"""The version of everything that is stored in Redis besides the public messages."""
MAX_NAME_BYTES = 200
MAX_CAMERAS = 10_000
MAX_MODELS = 256
MIN_FPS, MAX_FPS = 0.1, 1000

Positive = Annotated[int, Meta(ge=1, le=10**9)]
DetectEvery = Positive | Literal["auto"]


class CameraOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None leaves the choice to the defaults."""

    classes: tuple[str, ...] | None = None
    detect_every: DetectEvery | None = None
    max_fps: Annotated[float, Meta(ge=MIN_FPS, le=MAX_FPS)] | None = None
    fps: Annotated[float, Meta(ge=MIN_FPS, le=MAX_FPS)] | None = None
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
