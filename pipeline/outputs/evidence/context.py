"""What all cameras' evidence has in common within one outputs worker."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass

from tracklane.pipeline.outputs.evidence.store import FileStore
from tracklane.pipeline.transport.connection import Servers


@dataclass
class EvidenceContext:
    """The servers, folders, threads and counts that the cameras share."""

    servers: Servers
    store: FileStore
    annotated_store: FileStore | None
    """The folder of `--snapshots`."""
    pools: Mapping[str, Executor]
    """The threads for each `JobQueue.kind`, so that no snapshot waits for a clip."""
    counts: dict[str, int]
    """How many events' files were `stored`, and how many `missed`."""
    trouble: str = ""
    """Why the last file could not be written, if it could not."""
