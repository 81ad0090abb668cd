"""What each process says about itself about once a second, so that the others can work with it.

Heartbeats are stored as JSON, with the role as a field. Workers of different releases read each other's
during a rolling upgrade, so a field keeps its stored name.
"""

import os
import secrets
import socket
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, field

from tracklane.pipeline.domain.alerts import AlertRule, DeliveryCounts
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.histogram import Histogram

StageRole = Literal["decoder", "inference", "tracker", "outputs"]
STAGES: tuple[StageRole, ...] = ("decoder", "inference", "tracker", "outputs")

_LAG_SMOOTHING = 0.2


class Heartbeat(Struct, kw_only=True, tag_field="role"):
    """The fields that every process reports. Each role has a subclass."""

    id: str = field(default_factory=lambda: f"{socket.gethostname()}-{secrets.token_hex(3)}")
    pid: int = field(default_factory=os.getpid)
    started: float = field(default_factory=time.time)
    """When the process started, in Unix seconds."""
    cpu_seconds: float = 0.0
    memory_bytes: int = 0

    @property
    def role(self) -> str:
        return str(self.__struct_config__.tag)


class WorkerHeartbeat(Heartbeat, kw_only=True):
    """The fields that the workers of every stage report."""

    owner: str | None = None
    """The ID of the `tracklane run` that started this worker, or None for `tracklane stage`."""
    accepting: bool = True
    """False while the worker is not ready or is leaving, when it must be given no work."""
    lag_seconds: float = 0.0
    """A moving average of how long work waits for this worker."""
    work_seconds: Histogram = field(default_factory=Histogram.of_seconds)
    """The time spent on each frame, or by inference on each batch."""

    def record_lag(self, seconds: float) -> None:
        """Adds one measurement to the moving average. Expects about one a second."""
        self.lag_seconds += _LAG_SMOOTHING * (max(seconds, 0.0) - self.lag_seconds)


class HeldCamera(NamedTuple):
    """A live camera, as the worker that holds it reports it for load balancing."""

    load: float
    """The camera's processing cost, in a unit common to a stage's workers. 0 until it is measured."""
    token: int | None
    """The fencing token of its lease, or None while it is being taken over from another worker."""


class CameraHolderHeartbeat(WorkerHeartbeat, kw_only=True):
    """The fields of the workers that hold cameras through leases: decoders and trackers."""

    cameras: int = 0
    """How many cameras it holds, recordings included."""
    live: dict[str, HeldCamera] = {}
    """Its live cameras, by name."""


class DecoderHeartbeat(CameraHolderHeartbeat, kw_only=True, tag="decoder"):
    """A decoder worker's heartbeat."""

    backend: str = ""
    """What decodes: `software` or `nvdec`."""


class TrackerHeartbeat(CameraHolderHeartbeat, kw_only=True, tag="tracker"):
    """A tracker worker's heartbeat."""

    delays: Histogram = field(default_factory=Histogram.of_seconds)
    """The seconds from each live frame's arrival until its result was published."""


class OutputsHeartbeat(WorkerHeartbeat, kw_only=True, tag="outputs"):
    """An outputs worker's heartbeat."""

    history: str = ""
    """The history's path, or its URL without the password. Empty if the worker keeps none."""
    folder: str = ""
    """`OutputSettings.folder`, which holds the evidence."""
    rules: list[AlertRule] = []
    """The alert rules of its configuration file, without their secrets."""
    troubles: dict[str, str] = {}
    """Why each output is failing, by its name. The text is empty for one that works."""
    alerts: dict[str, DeliveryCounts] = {}
    """The totals of each alert's destination, by its name in `troubles`."""
    evidence: dict[str, int] = field(default_factory=lambda: {"stored": 0, "missed": 0})
    """How many snapshots and clips it has stored, and how many it could not make."""

    @property
    def history_address(self) -> str:
        """What tells its history from any other. A file's includes its machine."""
        return (
            f"{self.id.rpartition('-')[0]}:{self.history}" if self.history.startswith("/") else self.history
        )

    def rival_history(self, others: Iterable[Heartbeat]) -> str:
        """Returns the address of the history that the scope's oldest worker keeps, unless it is ours."""
        peers = (each for each in others if isinstance(each, OutputsHeartbeat) and each.owner == self.owner)
        first = min([self, *(each for each in peers if each.history)], key=lambda each: each.started)
        return "" if first.history_address == self.history_address else first.history_address


class DefaultModel(Struct, frozen=True):
    """The model that a `tracklane run` uses for cameras that do not name their own."""

    folder: str
    """The bundle's folder, from which workers load it."""
    digest: str
    """The model bundle's content hash, which changes when a model is retrained into the same folder."""
    name: str
    """What a configuration file would call it."""


class RunHeartbeat(Heartbeat, kw_only=True, tag="run"):
    """The heartbeat of `tracklane run`, from which its workers take their settings."""

    defaults: CameraOptions = CameraOptions()
    default_model: DefaultModel | None = None
    """None only in the heartbeat of an earlier release."""


class ModelRequest(Heartbeat, kw_only=True, tag="model-request"):
    """Asks the inference workers to load and test a model before any camera is switched to it.

    It is the heartbeat of whoever asks, so it lapses if that process dies. Workers answer in their own
    heartbeats, under this request's ID.
    """

    model: str
    """The name or path that the workers load."""
    owner: str | None = None
    """The ID of the run whose workers are asked, or None to ask every worker."""
    as_default: DefaultModel | None = None
    """Set if the model is to become that run's default model."""
    approved: bool = False
    """Set once every worker serves the model. The run then adopts `as_default`."""

    def is_for(self, worker: WorkerHeartbeat) -> bool:
        return self.owner in (None, worker.owner)
