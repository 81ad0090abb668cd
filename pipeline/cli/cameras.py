"""The commands that talk to a running pipeline: `camera`, `status` and `tail`."""

import time
from typing import Any

import click

from engines.errors import UserError, suggestion
from pipeline.cli import options

_TAIL_POLL_SECONDS = 0.05


@click.group()
def camera() -> None:
    """Add, remove and list cameras, while the pipeline runs."""


@camera.command()
@click.argument("name")
@click.argument("source")
@click.option("--model", metavar="MODEL", help="This camera's own, in place of the common one.")
@options.camera
@options.pipeline
def add(
    name: str,
    source: str,
    model: str | None,
    classes: str | None,
    detect_every: Any,
    max_fps: float | None,
    fps: float | None,
    guard: bool | None,
    lines: Any,
    zones: Any,
    loop: bool,
    start_time: float | None,
    **where: Any,
) -> None:
    """Start tracking SOURCE as NAME.

    Write a password as ${VARIABLE}, in single quotes, to keep it out of Redis: the decoder fills it in.
    """
    from msgspec.structs import asdict, replace

    from engines.store import locate_model
    from pipeline.config import CameraSection
    from pipeline.configured import add_by_command

    section = CameraSection(
        source=source, loop=loop, start_time=start_time, lines=dict(lines), zones=options.zones_of(zones)
    )
    chosen = options.camera_options(classes, detect_every, max_fps, guard, fps)
    chosen = replace(chosen, model=model and locate_model(model))
    add_by_command(options.find_servers(**where), name, replace(section, **asdict(chosen)))
    click.echo(f"Added {name}.")


@camera.command()
@click.argument("name")
@options.pipeline
def remove(name: str, **where: Any) -> None:
    """Stop tracking a camera. Its results stay in Redis."""
    from pipeline.transport.registry import Registry

    Registry(options.find_servers(**where).results).forget(name)
    click.echo(f"Removed {name}.")


@camera.command("list")
@options.pipeline
def list_cameras(**where: Any) -> None:
    """Show each camera's name, state and source."""
    from pipeline.cli.display import console, table
    from pipeline.redaction import redact
    from pipeline.transport.registry import Registry
    from pipeline.transport.results import with_statuses

    client = options.find_servers(**where).results
    cameras = list(Registry(client).cameras().values())
    shown = table("camera", "state", "source")
    for each, its_status in with_statuses(client, cameras):
        shown.add_row(each.name, str(its_status.state), redact(each.source))
    console().print(shown if cameras else "No cameras.")


@click.command()
@options.pipeline
def status(**where: Any) -> None:
    """Show how each camera and worker is doing."""
    from pipeline.cli.display import console, counts_table, table, totals_table
    from pipeline.transport import workers
    from pipeline.transport.registry import Registry
    from pipeline.transport.results import with_statuses

    servers, screen = options.find_servers(**where), console()
    cameras = list(Registry(servers.results).cameras().values())
    pairs = with_statuses(servers.results, cameras)
    screen.print(totals_table(pairs, with_state=True) if cameras else "No cameras.", "", sep="\n")
    if (counts := counts_table(pairs)).rows:
        screen.print(counts, "", sep="\n")
    shown = table("stage", "worker", ">pid", ">memory", "work")
    for stage in workers.STAGES:
        reports = workers.working(servers.queues, stage)
        for report in reports:
            work = (
                f"{', '.join(model.manifest.name for model in report.models)} with {report.backend}"
                if report.model
                else f"cameras: {report.cameras}" + f", in {report.backend}" * bool(report.backend)
            )
            shown.add_row(stage, report.id, str(report.pid), f"{report.memory_bytes / 2**20:.0f} MB", work)
        if not reports:
            shown.add_row(stage, "none is running")
    screen.print(shown)


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--events", is_flag=True, help="Print events instead of tracks.")
@options.pipeline
def tail(names: tuple[str, ...], events: bool, **where: Any) -> None:
    """Print results as they are published, as JSON lines, until Ctrl-C.

    Starts with each camera's newest message. Without a NAME it follows all cameras, new ones too.
    """
    from pipeline.transport import keys
    from pipeline.transport.connection import read_streams
    from pipeline.transport.registry import Registry

    client = options.find_servers(**where).results
    registry, key_of = Registry(client), keys.events if events else keys.tracks
    for name in set(names) - set(registry.cameras()):
        if not client.exists(key_of(name)):
            raise UserError(f"There is no camera named {name!r}.{suggestion(name, registry.cameras())}")
    cursors: dict[str, bytes] = {}
    while True:
        for key in set(map(key_of, names or registry.cameras())) - cursors.keys():
            newest_two = client.xrevrange(key, count=2)
            cursors[key] = newest_two[1][0] if len(newest_two) == 2 else b"0-0"
        streams = read_streams(client, cursors.items(), 1000)
        for key, entries in zip(list(cursors), streams, strict=True):
            if entries:
                cursors[key] = entries[-1][0]
                click.echo(b"\n".join(fields[b"data"] for _, fields in entries))
        if not any(streams):
            time.sleep(_TAIL_POLL_SECONDS)
