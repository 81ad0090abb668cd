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
    "--scope", default="{}", hidden=True, help="How `tracklane run` tells its stages their cameras."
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
    scope: str,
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

    if not redis_url:
        raise UserError("A stage needs --redis URL, or the variable TRACKLANE_REDIS.")
    if device is not None:
        gpu_name(device)
    monitor = options.open_monitor(host, port)
    servers = Servers.connect(redis_url, queue_url)
    its_scope = msgspec.json.decode(scope, type=Scope)
    work: Stage
    if role == "decoder":
        from pipeline.decoder import nvdec
        from pipeline.decoder.stage import DecoderStage

        work = DecoderStage(
            servers, its_scope, model.name, (device or 0) if nvdec.is_wanted(decoder) else None
        )
    elif role == "tracker":
        from pipeline.tracker.stage import TrackerStage

        work = TrackerStage(servers, its_scope)
    else:
        from engines.runners import open_runner
        from pipeline.inference.stage import InferenceStage

        bundle = model.bundle()
        work = InferenceStage(
            servers.queues, bundle, open_runner(bundle, backend, device), its_scope.owner, shards
        )
        if not its_scope.owner:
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
