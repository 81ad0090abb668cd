"""`tracklane run` and `tracklane demo`, which run the whole pipeline on this machine."""

import math
import sys
from typing import Any

import click

from tracklane.cli import main, options
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.supervisor.settings import CameraSettings, RunSettings

_redis_port = click.option(
    "--redis-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Without --redis: the private server's port.  [default: the last one used, at first 7379]",
)


def _run_pipeline(settings: RunSettings, max_seconds: float = math.inf) -> None:
    # `--help` should not wait for these imports. A worker shares those that come before it is forked.
    from tracklane.pipeline.supervisor.spare_workers import SpareWorkers  # noqa: PLC0415

    with SpareWorkers(main) as spares:
        spares.fork("tracker")  # It has Numba to load, and needs no video library.
        spares.fork("outputs")
        from tracklane.cli.display import Display  # noqa: PLC0415
        from tracklane.pipeline.supervisor.launch import launch  # noqa: PLC0415

        spares.fork("inference")
        spares.fork("decoder")
        display = Display(narrate=settings.demo, max_seconds=max_seconds)
        stop_signal = launch(settings, spares, display, say=click.echo)
    if stop_signal:
        sys.exit(128 + stop_signal)


@click.command()
@click.argument("sources", nargs=-1, metavar="[NAME=]SOURCE...")
@options.config
@options.model
@options.devices
@options.decoder
@options.camera
@options.out
@options.history
@click.option(
    "--save-video",
    is_flag=True,
    help="Also write each file with its results drawn in, as NAME.annotated.mp4.",
)
@click.option(
    "--save-mot", is_flag=True, help="Also write each file's tracks as MOTChallenge text, in NAME.mot.txt."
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
def run(**settings: Any) -> None:
    """Track objects in cameras and video files.

    A SOURCE is an RTSP, RTMP, SRT or HTTP URL, a video file, a folder of one camera's recordings or
    pictures, a pattern such as 'ch01_*', or a device such as /dev/video0. With only recordings, it exits
    once every frame is published. Otherwise it runs until Ctrl-C, and `tracklane camera add` gives it
    more cameras. It follows changes to the --config file.
    """
    _run_pipeline(RunSettings(**settings))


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
@options.out
@options.pipeline
@options.monitor
def demo(seconds: float | None, classes: tuple[str, ...] | None, port: int | None, **settings: Any) -> None:
    """Track a street scene, played as a live camera.

    It needs no input, and shows the scene in the web view.
    """
    cameras = CameraSettings(options=CameraOptions(classes=classes))
    _run_pipeline(RunSettings(**settings, cameras=cameras, port=port or 0, demo=True), seconds or math.inf)
