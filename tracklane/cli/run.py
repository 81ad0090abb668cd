"""`tracklane run` and `tracklane demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracklane.cli import options
from tracklane.engines.errors import UserError

if TYPE_CHECKING:
    from tracklane.pipeline.supervisor.children import Child

_DEMO_LINE = (0.5, 0.0), (0.5, 1.0)

_out = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also write NAME.jsonl and NAME.events.jsonl here.",
)
_redis_port = click.option(
    "--redis-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Without --redis: the private server's port.  [default: the last one used, at first 7379]",
)


def _start_tracker() -> "Child":
    """It takes the longest to load, which it can do while the cameras and the model are checked."""
    from tracklane.pipeline.supervisor.children import Child, stop_all

    tracker = Child.stage("tracker")
    click.get_current_context().call_on_close(lambda: stop_all([tracker], 0))
    return tracker


@click.command()
@click.argument("sources", nargs=-1, metavar="[NAME=]SOURCE...")
@click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="Cameras and settings, in YAML."
)
@options.model
@options.devices
@options.decoder
@options.camera
@_out
@click.option(
    "--save-video",
    is_flag=True,
    help="Also write each file with its results drawn in, as NAME.annotated.mp4.",
)
@click.option(
    "--snapshots",
    type=click.FloatRange(0, 10**9, min_open=True),
    metavar="MB",
    help="Save a picture with each event. Past so many megabytes, the oldest are deleted.",
)
@options.pipeline
@_redis_port
@click.option(
    "--share-results",
    is_flag=True,
    help="Let the private Redis listen on every address, where anyone can then read the results.",
)
@options.monitor
def run(
    sources: tuple[str, ...],
    config: Path | None,
    model: options.Model,
    classes: str | None,
    detect_every: Any,
    max_fps: float | None,
    fps: float | None,
    guard: bool | None,
    lines: Any,
    zones: Any,
    loop: bool,
    start_time: float | None,
    **settings: Any,
) -> None:
    """Track objects in cameras and video files.

    A SOURCE is an RTSP, RTMP, SRT or HTTP URL, a video file, a folder of one camera's recordings or
    pictures, a pattern such as 'ch01_*', or a device such as /dev/video0. With only recordings, it exits
    once every frame is published. Otherwise it runs until Ctrl-C, and `tracklane camera add` gives it
    more cameras. It follows changes to the --config file.
    """
    settings["first_tracker"] = _start_tracker()
    from collections import Counter

    from msgspec.structs import replace

    from tracklane.cli.launch import LaunchSettings, launch
    from tracklane.pipeline.config.file import CameraSection, Config, load_config
    from tracklane.pipeline.config.intake import split_argument
    from tracklane.pipeline.config.reconcile import cameras_of
    from tracklane.pipeline.domain.shapes import Shapes
    from tracklane.pipeline.domain.sources import check_source
    from tracklane.pipeline.supervisor.config_watch import ConfigFile, stamp_of

    def with_options(section: CameraSection) -> CameraSection:
        began = start_time if section.start_time is None else section.start_time
        shapes = section.shapes.over(Shapes(dict(lines), options.zones_of(zones)))
        return replace(
            section, loop=section.loop or loop, start_time=began, lines=shapes.lines, zones=shapes.zones
        )

    def load() -> Config:
        file = load_config(config) if config else Config()
        defaults = options.camera_options(classes, detect_every, max_fps, guard, fps).over(file.defaults)
        sections = {name: with_options(section) for name, section in file.cameras.items()}
        return Config(model.name or file.model, defaults, sections)

    stamp = stamp_of(config) if config else None
    first, given = load(), [split_argument(source) for source in sources]
    for _, source in given:
        check_source(source)
    names = Counter([*(name for name, _ in given), *first.cameras])
    if twice := [name for name, count in names.items() if count > 1]:
        raise UserError(f"Two cameras are named {twice[0]!r}. Give each its own name with NAME=SOURCE.")
    sections = {name: with_options(CameraSection(source=source)) for name, source in given} | first.cameras
    cameras = [replace(each, configured=each.name in first.cameras) for each in cameras_of(sections)]
    file = ConfigFile(config, load, first, stamp) if config else None
    launch(cameras, model._replace(name=first.model), first.defaults, LaunchSettings(**settings, config=file))


@click.command()
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="Stop N seconds after the first result.",
)
@options.model
@options.devices
@options.decoder
@options.classes
@_out
@options.pipeline
@options.monitor
def demo(model: options.Model, classes: str | None, **settings: Any) -> None:
    """Track a street scene, played as a live camera. Needs no input, and shows it in the web view."""
    settings["first_tracker"] = _start_tracker()
    from msgspec.structs import replace

    from tracklane.cli.launch import LaunchSettings, launch
    from tracklane.engines.samples import demo_video
    from tracklane.pipeline.config.intake import describe
    from tracklane.pipeline.domain.cameras import CameraOptions
    from tracklane.pipeline.domain.shapes import Shapes

    camera = describe("demo", str(demo_video()), CameraOptions(), loop=True)
    camera = replace(camera, shapes=Shapes({"street": _DEMO_LINE}))
    settings["port"] = settings["port"] or 0
    launch(
        [camera],
        model,
        options.camera_options(classes),
        LaunchSettings(**settings, demo=True),
    )
