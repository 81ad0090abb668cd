"""The commands that talk to a running pipeline: `camera` and `status`."""

from typing import Any

import click

from tracklane.cli import options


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

    from tracklane.engines.store import locate_model
    from tracklane.pipeline.config.file import CameraSection
    from tracklane.pipeline.config.reconcile import add_by_command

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
    from tracklane.pipeline.transport.registry import Registry

    Registry(options.find_servers(**where).results).forget(name)
    click.echo(f"Removed {name}.")


@camera.command("list")
@options.pipeline
def list_cameras(**where: Any) -> None:
    """Show each camera's name, state and source."""
    from tracklane.cli.display import console, table
    from tracklane.pipeline.domain.redaction import redact
    from tracklane.pipeline.transport.registry import Registry
    from tracklane.pipeline.transport.results import with_statuses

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
    from tracklane.cli.display import console, counts_table, table, totals_table
    from tracklane.pipeline.transport import heartbeats
    from tracklane.pipeline.transport.registry import Registry
    from tracklane.pipeline.transport.results import with_statuses

    servers, screen = options.find_servers(**where), console()
    cameras = list(Registry(servers.results).cameras().values())
    pairs = with_statuses(servers.results, cameras)
    screen.print(totals_table(pairs, with_state=True) if cameras else "No cameras.", "", sep="\n")
    if (counts := counts_table(pairs)).rows:
        screen.print(counts, "", sep="\n")
    shown = table("stage", "worker", ">pid", ">memory", "work")
    for stage in heartbeats.STAGES:
        reports = heartbeats.working(servers.queues, stage)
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
