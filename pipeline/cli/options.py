"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import platformdirs

from engines import BACKENDS, DEFAULT_MODEL

if TYPE_CHECKING:
    from pipeline.cameras import CameraOptions
    from pipeline.monitoring import Monitor
    from pipeline.transport.connection import Servers

Command = TypeVar("Command", bound=Callable[..., Any])


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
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


def _start_time(text: str) -> float:
    try:
        return (
            float(text) if text.replace(".", "", 1).isdecimal() else datetime.fromisoformat(text).timestamp()
        )
    except ValueError:
        raise ValueError(f"{text!r} is neither Unix seconds nor a time like 2026-03-01T08:30:00Z.") from None


model = _together(
    click.option(
        "--model",
        metavar="MODEL",
        help=f"A Hugging Face name, a YOLOX ONNX file or a bundle.  [default: {DEFAULT_MODEL}]",
    ),
    click.option(
        "--backend",
        type=click.Choice(BACKENDS, case_sensitive=False),
        default="auto",
        help="What runs the model. auto takes the fastest one present.",
    ),
)
classes = click.option("--classes", metavar="A,B", help="Report only these classes, such as person,car.")
camera = _together(
    classes,
    click.option(
        "--detect-every",
        type=_detect_every,
        metavar="auto|N",
        help="Detect on every Nth frame. auto, the default, detects about four times a second.",
    ),
    click.option("--loop", is_flag=True, help="Play a file endlessly at its own speed, as a live camera."),
    click.option(
        "--start-time",
        type=_start_time,
        metavar="TIME",
        help="When a file's first frame was taken: Unix seconds or ISO 8601, local time unless it says.",
    ),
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
        help="Serve /metrics and /healthz. 0 picks a port.",
    ),
    click.option(
        "--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Where --port listens."
    ),
)


def camera_options(classes: str | None, detect_every: Any = None) -> CameraOptions:
    from pipeline.cameras import CameraOptions, split_classes

    return CameraOptions(
        classes=None if classes is None else split_classes(classes), detect_every=detect_every
    )


def find_servers(redis_url: str | None, queue_url: str | None, state_dir: Path) -> Servers:
    """The given Redis, else that of the local run."""
    from pipeline.state_folder import StateFolder
    from pipeline.transport.connection import Servers

    if redis_url:
        return Servers.connect(redis_url, queue_url)
    address = StateFolder(state_dir).running()
    return Servers.connect(address.results_url, address.queue_url)


def open_monitor(host: str, port: int | None) -> Monitor | None:
    if port is None:
        return None
    from pipeline.monitoring import Monitor

    return Monitor(host, port)


def new_run_folder() -> Path:
    """A folder under `runs/` that no other command has."""
    stem, number = Path("runs") / datetime.now().strftime("%Y%m%d-%H%M%S"), 1
    while True:
        folder = stem if number == 1 else Path(f"{stem}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            number += 1
        else:
            return folder
