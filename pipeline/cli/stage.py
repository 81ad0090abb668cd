"""`tracklane stage`."""

import os
import sys
import traceback

import click

from engines.errors import UserError
from pipeline.cli import options


@click.command()
@click.argument("role", type=click.Choice(["decoder", "inference", "tracker"]))
@options.redis
@options.model
@options.device
@options.decoder
@click.option(
    "--shards",
    type=click.IntRange(1, 1024),
    default=1,
    metavar="N",
    help="Inference: spread the picture queues over N cluster slots. Give all its workers the same N.",
)
@options.monitor
@click.option(
    "--briefed", is_flag=True, hidden=True, help="`tracklane run` gives the URLs and scope on standard input."
)
def stage(
    role: str,
    redis_url: str | None,
    queue_url: str | None,
    model: options.Model,
    backend: str,
    device: int | None,
    decoder: str,
    shards: int,
    port: int | None,
    host: str,
    briefed: bool,
) -> None:
    """Run one worker of one stage.

    Any number of each can share a Redis, on any machines. Inference loads --model. A decoder sends its
    pictures to the workers with that model, or else to the longest-running one's. A tracker needs none.
    """
    import msgspec

    from engines.gpus import gpu_name
    from pipeline.ownership import Scope
    from pipeline.snapshot import Snapshot
    from pipeline.stage import Stage, StopSignal, Worker
    from pipeline.transport.connection import Servers
    from pipeline.transport.results import read_statuses

    scope = Scope()
    if briefed:
        if role == "tracker":  # It is started before its briefing is ready, to get this done.
            import pipeline.tracker.stage  # noqa: F401
        briefing = sys.stdin.buffer.read()
        redis_url, queue_url, scope = msgspec.json.decode(briefing, type=tuple[str, str | None, Scope])
    if not redis_url:
        raise UserError("A stage needs --redis URL, or the variable TRACKLANE_REDIS.")
    if device is not None:
        gpu_name(device)
    monitor = options.open_monitor(host, port)
    servers = Servers.connect(redis_url, queue_url)
    work: Stage
    if role == "decoder":
        from pipeline.decoder import nvdec
        from pipeline.decoder.stage import DecoderStage

        work = DecoderStage(servers, scope, model.name, (device or 0) if nvdec.is_wanted(decoder) else None)
    elif role == "tracker":
        from pipeline.tracker.stage import TrackerStage

        work = TrackerStage(servers, scope)
    else:
        from engines.runners import open_runner
        from pipeline.inference.stage import InferenceStage

        bundle = model.bundle()
        work = InferenceStage(
            servers.queues, bundle, open_runner(bundle, backend, device), scope.owner, shards
        )
        if not scope.owner:
            click.echo(f"Model: {bundle.manifest.name} with {work.report.backend}")

    worker = Worker(work, servers)
    if monitor:

        def snapshot() -> Snapshot:
            cameras = work.cameras()
            return Snapshot(
                list(zip(cameras, read_statuses(servers.results, cameras), strict=True)), [work.report]
            )

        monitor.snapshot, monitor.trouble = snapshot, worker.trouble
        click.echo(f"Metrics: {monitor.url}/metrics")
    status = os.EX_OK
    try:
        worker.run(StopSignal())
    except UserError:
        raise
    except Exception:
        traceback.print_exc()
        status = os.EX_SOFTWARE  # Unlike a user's error, worth a restart.
    sys.stderr.flush()
    # A camera's thread may be waiting inside FFmpeg, which an orderly exit would unload under it.
    os._exit(status)
