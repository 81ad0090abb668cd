"""Opens the outputs that write the files of `--out`."""

from collections.abc import Iterator
from pathlib import Path

from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.outputs.file_archive import FileArchive
from tracklane.pipeline.outputs.file_share import FileShare
from tracklane.pipeline.outputs.output import Output
from tracklane.pipeline.outputs.result_files import ResultFiles
from tracklane.pipeline.transport.connection import Servers


def file_outputs(servers: Servers, scope: Scope, settings: OutputSettings, worker: str) -> Iterator[Output]:
    """Yields nothing without `--out`. `worker` is the ID in this worker's heartbeat."""
    if settings.out:
        share = None if scope.owner else FileShare(servers.queues, worker)  # A run has only one worker.
        yield ResultFiles(servers.results, Path(settings.out), scope.owner, settings.since, share)
        yield FileArchive(Path(settings.out), settings.files.max_gb)
