"""Options that several commands share. Every command imports this module, so it loads nothing heavy."""

import functools
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import platformdirs

from tracklane.cli import camera_options
from tracklane.engines import BACKENDS, DEFAULT_MODEL, LAYOUTS, NORMALISATIONS
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.domain.cameras import MAX_FPS, MIN_FPS, CameraOptions, split_classes
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.supervisor.settings import CameraSettings

if TYPE_CHECKING:
    from tracklane.pipeline.transport.connection import Servers

Command = TypeVar("Command", bound=Callable[..., Any])
Model = ModelSpec
"""The type of the `model` argument that the `model` and `hints` options give a command."""


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Joins several decorators into one, which lists the options in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _detect_every(text: str) -> int | str:
    if text.lower() == "auto":
        return "auto"
    if not text.isdecimal() or not 1 <= int(text) <= 10**9:
        raise ValueError(f"{text!r} is neither auto nor a number of frames from 1 up.")
    return int(text)


def _fps(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not MIN_FPS <= float(text) <= MAX_FPS:
        raise ValueError(f"{text!r} is not a number of frames a second from {MIN_FPS} to {MAX_FPS}.")
    return float(text)


def _devices(text: str) -> tuple[int, ...]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise ValueError(f"{text!r} is not a list of GPU numbers such as 0,1.")
    return tuple(dict.fromkeys(map(int, text.split(","))))


def _start_time(text: str) -> float:
    """Parses Unix seconds or an ISO 8601 time into Unix seconds."""
    try:
        return (
            float(text) if text.replace(".", "", 1).isdecimal() else datetime.fromisoformat(text).timestamp()
        )
    except ValueError:
        raise ValueError(f"{text!r} is neither Unix seconds nor a time like 2026-03-01T08:30:00Z.") from None


def _gather_model(command: Any) -> Any:
    """Passes MODEL and its hints to a command as one argument, `model`."""

    @functools.wraps(command)
    def gathered(model: str | None, layout: Any, labels: str | None, normalise: Any, **others: Any) -> Any:
        return command(model=ModelSpec(model, layout, labels, normalise), **others)

    return gathered


def _gather_camera_settings(command: Any) -> Any:
    """Passes those of the options about cameras that a command has to it as one argument, `cameras`."""

    @functools.wraps(command)
    def gathered(loop: bool = False, start_time: float | None = None, **others: Any) -> Any:
        names = set(CameraOptions.__struct_fields__) - {"model"}  # `--model` is the default model.
        chosen = CameraOptions(**{name: others.pop(name) for name in names if name in others})
        shapes = Shapes(**{kind: others.pop(kind, {}) for kind in Shapes.__struct_fields__})
        cameras = CameraSettings(options=chosen, shapes=shapes, loop=loop, start_time=start_time)
        return command(cameras=cameras, **others)

    return gathered


def _shape_option(flag: str, kind: str, parse: Callable[[str], Any], metavar: str, description: str) -> Any:
    """Makes an option that may be repeated, for one kind of `Shapes`."""
    return click.option(
        flag,
        kind,
        type=parse,
        multiple=True,
        callback=camera_options.named_once,
        metavar=metavar,
        help=description,
    )


def _limit_option(flag: str, description: str) -> Any:
    """Makes an option for a limit, which is repeated to give each class its own."""
    return click.option(
        flag, multiple=True, callback=camera_options.tuning, metavar="[CLASS=]N", help=description
    )


hints = _together(
    click.option(
        "--layout",
        type=click.Choice(LAYOUTS, case_sensitive=False),
        help="The output of an ONNX file that is not recognised.",
    ),
    click.option("--labels", metavar="FILE|A,B", help="The model's class names, in order."),
    click.option(
        "--normalise",
        type=click.Choice(NORMALISATIONS, case_sensitive=False),
        help="The pixels that an ONNX file takes.  [default: bgr-0-255 for yolox, else 0-1]",
    ),
    _gather_model,
)
backend = click.option(
    "--backend",
    type=click.Choice(BACKENDS, case_sensitive=False),
    default="auto",
    help="What runs the model. auto takes the one it was built for, else the fastest one present.",
)
model = _together(
    click.option(
        "--model",
        metavar="MODEL",
        help="A name that `tracklane models` lists, such as yolox-nano, a Hugging Face name, an ONNX or "
        f"Darknet file, or a bundle.  [default: {DEFAULT_MODEL}]",
    ),
    backend,
    hints,
)
device = click.option("--device", type=click.IntRange(0), metavar="N", help="The GPU's number.  [default: 0]")
devices = click.option(
    "--device",
    "devices",
    type=_devices,
    metavar="N,M",
    help="The GPUs to use, each with its own inference worker.  [default: all]",
)
decoder = click.option(
    "--decoder",
    type=click.Choice(("auto", "nvdec", "software"), case_sensitive=False),
    default="auto",
    help="auto decodes on an NVIDIA GPU where there is one.",
)
classes = click.option(
    "--classes", type=split_classes, metavar="A,B", help="Report only these classes, such as person,car."
)
aspect = click.option(
    "--aspect",
    callback=camera_options.tuning,
    metavar="W:H",
    help="The picture's true shape, such as 16:9, if the video is squeezed and does not say so.",
)
_filters = _together(
    classes,
    _limit_option("--min-score", "Report no lower score, from 0 to 1. Repeat it for several classes."),
    _limit_option("--min-size", "Reject boxes that are less high than this share of the picture's height."),
    _limit_option("--max-size", "Reject boxes that are higher than this share of the picture's height."),
    _shape_option(
        "--ignore",
        "ignore",
        camera_options.mask,
        "NAME=X,Y,X,Y,X,Y...",
        "Reject what stands in this polygon, or is nearly covered by it.",
    ),
    click.option(
        "--anchor",
        callback=camera_options.tuning,
        metavar="bottom|centre",
        help="Where in its box an object stands. centre suits overhead cameras.  [default: bottom]",
    ),
    aspect,
)
filters = _together(_filters, _gather_camera_settings)
camera = _together(
    _filters,
    click.option(
        "--detect-every",
        type=_detect_every,
        metavar="auto|N",
        help="Detect on every Nth frame. auto, the default, chooses frames by what happens in the picture.",
    ),
    click.option(
        "--max-fps", type=_fps, metavar="F", help="Use no more than F of a camera's frames a second."
    ),
    click.option(
        "--fps",
        type=_fps,
        metavar="F",
        help="The frame rate of a folder of pictures (else 25), or of a snapshot URL (else 5).",
    ),
    click.option(
        "--guard/--no-guard",
        default=None,
        help="Have a student's teacher audit it, and take over when they disagree.  [default: guard]",
    ),
    _shape_option(
        "--line",
        "lines",
        camera_options.line,
        "NAME=X,Y,X,Y[:A,B]",
        "Count what crosses this line, or only the classes A and B. Points are fractions of the picture, "
        "from its top left.",
    ),
    _shape_option(
        "--zone",
        "zones",
        camera_options.zone,
        "NAME=X,Y,X,Y,X,Y...[:A,B]",
        "Count what is in this polygon, or only the classes A and B.",
    ),
    click.option(
        "--ground",
        type=camera_options.ground,
        metavar="X,Y...=X,Y...",
        help="Four points on flat ground, as fractions of the picture and then in metres. Gives speeds.",
    ),
    click.option("--loop", is_flag=True, help="Play a file endlessly at its own speed, as a live camera."),
    click.option(
        "--start-time",
        type=_start_time,
        metavar="TIME",
        help="When a file's first frame was taken: Unix seconds or ISO 8601, local time unless it says.",
    ),
    _gather_camera_settings,
)
redis = _together(
    click.option("--redis", "redis_url", metavar="URL", envvar="TRACKLANE_REDIS", help="Redis for results."),
    click.option(
        "--queue-redis",
        "queue_url",
        metavar="URL",
        envvar="TRACKLANE_QUEUE_REDIS",
        help="Another Redis for the queues between the stages, which hold pictures.",
    ),
)
state_dir = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    envvar="TRACKLANE_STATE_DIR",
    default=platformdirs.user_state_path("tracklane"),
    show_default=True,
    help="Without --redis: where `run` keeps its results, and other commands find it.",
)
pipeline = _together(redis, state_dir)
history = click.option(
    "--history",
    metavar="URL|FILE|off",
    envvar="TRACKLANE_HISTORY",
    help="The history's PostgreSQL URL or SQLite file.  [default: history.sqlite in --out, or else in the "
    "state folder]",
)
out = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep the history here, and write NAME.jsonl and NAME.events.jsonl too.",
)
config = click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="Cameras and settings, in YAML."
)
monitor = _together(
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="PORT",
        help="Serve the web view, its API, /metrics and /healthz. 0 picks a port.",
    ),
    click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        metavar="ADDRESS",
        help="Where --port listens. Beyond loopback, visitors need the token in TRACKLANE_TOKEN.",
    ),
)


def find_servers(redis_url: str | None, queue_url: str | None, state_dir: Path) -> "Servers":
    """Connects to the Redis that the `pipeline` options name: the given one, or else the local run's."""
    # The Redis client is slow to import, and many commands never connect.
    from tracklane.pipeline.supervisor.state_folder import StateFolder  # noqa: PLC0415
    from tracklane.pipeline.transport.connection import Servers  # noqa: PLC0415

    return Servers.connect(*StateFolder(state_dir).redis_urls(redis_url, queue_url))
