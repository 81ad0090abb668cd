"""Options that several commands share. Every command imports this module, so it loads nothing heavy."""

import functools
import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import platformdirs

from tracklane.engines import BACKENDS, DEFAULT_MODEL, LAYOUTS, NORMALISATIONS
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.domain.cameras import MAX_FPS, MIN_FPS, CameraOptions, split_classes
from tracklane.pipeline.domain.shapes import MAX_POINTS, Shapes, Zone
from tracklane.pipeline.supervisor.settings import CameraSettings

if TYPE_CHECKING:
    from tracklane.pipeline.transport.connection import Servers

Command = TypeVar("Command", bound=Callable[..., Any])
Model = ModelSpec
"""The type of the `model` argument that the `model` and `hints` options give a command."""
_NamedPoints = tuple[str, tuple[tuple[float, float], ...]]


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


def _shape(text: str, point_counts: range, example: str) -> _NamedPoints:
    """Parses `NAME=X,Y,X,Y...`, whose coordinates are fractions of the picture."""
    name, _, listed = text.rpartition("=")
    numbers = re.findall(r"[^\s,;()\[\]]+", listed)
    fractions = [float(each) for each in numbers if re.fullmatch(r"0?\.\d+|[01](\.0*)?", each)]
    if (
        not name
        or len(fractions) != len(numbers)
        or len(numbers) % 2
        or len(numbers) // 2 not in point_counts
    ):
        raise ValueError(f"{text!r} is not a name and points from 0 to 1, such as {example}.")
    return name, tuple(zip(fractions[::2], fractions[1::2], strict=True))


def _line(text: str) -> _NamedPoints:
    return _shape(text, range(2, 3), "door=0.5,0,0.5,1")


def _zone(text: str) -> _NamedPoints:
    return _shape(text, range(3, MAX_POINTS + 1), "queue=0.1,0.5,0.4,0.5,0.4,0.9")


def _named_once(_context: Any, _option: Any, shapes: Any) -> Any:
    if len(dict(shapes)) < len(shapes):
        raise click.BadParameter("two have the same name.")
    return shapes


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
    """Passes the options about cameras to a command as one argument, `cameras`."""

    @functools.wraps(command)
    def gathered(lines: Any, zones: Any, loop: bool, start_time: float | None, **others: Any) -> Any:
        chosen = {name: others.pop(name) for name in ("classes", "detect_every", "max_fps", "fps", "guard")}
        shapes = Shapes(dict(lines), {name: Zone(list(points)) for name, points in zones})
        cameras = CameraSettings(
            options=CameraOptions(**chosen), shapes=shapes, loop=loop, start_time=start_time
        )
        return command(cameras=cameras, **others)

    return gathered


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
camera = _together(
    classes,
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
    click.option(
        "--line",
        "lines",
        type=_line,
        multiple=True,
        callback=_named_once,
        metavar="NAME=X,Y,X,Y",
        help="Count what crosses this line. Points are fractions of the picture, from its top left.",
    ),
    click.option(
        "--zone",
        "zones",
        type=_zone,
        multiple=True,
        callback=_named_once,
        metavar="NAME=X,Y,X,Y,X,Y...",
        help="Count what is in this polygon.",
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
