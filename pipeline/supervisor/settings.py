"""The settings of `tracklane run` and `tracklane stage`, as plain data that is quick to import."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.heartbeats import StageRole
from tracklane.pipeline.domain.shapes import Shapes


@dataclass(frozen=True, kw_only=True)
class CameraSettings:
    """What the command line says about cameras, apart from their sources."""

    options: CameraOptions = field(default_factory=CameraOptions)
    shapes: Shapes = field(default_factory=Shapes)
    loop: bool = False
    start_time: float | None = None
    """When a file's first frame was taken, in Unix seconds."""


@dataclass(frozen=True, kw_only=True)
class _SharedSettings:
    """The options that `run` and `stage` both have."""

    model: ModelSpec
    backend: str
    decoder: str
    redis_url: str | None
    queue_url: str | None
    host: str
    port: int | None
    """The port of the web view and the metrics: 0 for any free one, and None for no server."""
    state_dir: Path
    config: Path | None = None
    out: Path | None = None
    history: str | None = None
    """The history's `url`, in place of the configuration file's."""


@dataclass(frozen=True, kw_only=True)
class RunSettings(_SharedSettings):
    """The options of `tracklane run` and `tracklane demo`."""

    sources: Sequence[str] = ()
    """Each is `[NAME=]SOURCE`."""
    cameras: CameraSettings
    devices: tuple[int, ...] | None
    redis_port: int | None = None
    share_results: bool = False
    save_video: bool = False
    save_mot: bool = False
    snapshots: float | None = None
    """The most disk space that snapshots may take, in megabytes. None saves none."""
    demo: bool = False
    """Whether to play the demo's clip, in place of `sources`."""


@dataclass(frozen=True, kw_only=True)
class StageSettings(_SharedSettings):
    """The options of `tracklane stage`."""

    role: StageRole
    device: int | None
    shards: int
    supervised: bool
    """Whether a run started this worker, and sends it an `Assignment` on standard input."""
