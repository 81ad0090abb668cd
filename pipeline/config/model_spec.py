"""A model as the user gives it: a name or path, and hints on how to import it.

Every command and worker imports this module, but few open a model. So the model store, which is slow to
import, is imported on first use.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.manifest import Size, Task
from tracklane.pipeline.domain.heartbeats import DefaultModel

if TYPE_CHECKING:
    from tracklane.engines.bundle import Bundle


class ModelSpec(NamedTuple):
    """A model's name or path, with its import hints from `--layout`, `--labels` and `--normalise`."""

    name: str | None
    """None stands for `DEFAULT_MODEL`."""
    layout: Any = None
    labels: str | None = None
    normalise: Any = None

    def bundle(self, size: Size | None = None, task: Task | None = "detector") -> "Bundle":
        """Opens the bundle, which the first use downloads and imports. `task` is as for `get_bundle`."""
        from tracklane.engines.importers.hints import Hints  # noqa: PLC0415
        from tracklane.engines.importers.labels import read_labels  # noqa: PLC0415
        from tracklane.engines.store import get_bundle  # noqa: PLC0415

        labels = None if self.labels is None else read_labels(self.labels)
        hints = Hints(layout=self.layout, labels=labels, normalise=self.normalise, size=size)
        return get_bundle(self.name or DEFAULT_MODEL, hints, task)

    def config_name(self, bundle: "Bundle") -> str:
        """The name or absolute path by which a configuration file in any folder can refer to this model.

        A file cannot hold hints, so a model that has some is named by the folder of its `bundle`.
        """
        from tracklane.engines.store import locate_model  # noqa: PLC0415

        if self.layout or self.labels or self.normalise:
            return str(bundle.folder)
        return locate_model(self.name or DEFAULT_MODEL)

    def as_default(self, bundle: "Bundle") -> DefaultModel:
        """Describes this model as a run's default model, for the heartbeat that the run's workers read."""
        return DefaultModel(str(bundle.folder), bundle.digest, self.config_name(bundle))
