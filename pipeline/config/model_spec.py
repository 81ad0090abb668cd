"""A model as the user gives it: a name or path, and hints on how to import it."""

from typing import Any, NamedTuple

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.bundle import Bundle
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.labels import read_labels
from tracklane.engines.manifest import Size
from tracklane.engines.store import get_bundle, locate_model
from tracklane.pipeline.domain.heartbeats import DefaultModel


class ModelSpec(NamedTuple):
    """MODEL, with the values of `--layout`, `--labels` and `--normalise`."""

    name: str | None
    """None stands for `DEFAULT_MODEL`."""
    layout: Any = None
    labels: str | None = None
    normalise: Any = None

    def bundle(self, size: Size | None = None) -> Bundle:
        """Opens the model's bundle, which the first use downloads and imports."""
        labels = None if self.labels is None else read_labels(self.labels)
        hints = Hints(layout=self.layout, labels=labels, normalise=self.normalise, size=size)
        return get_bundle(self.name or DEFAULT_MODEL, hints)

    def config_name(self, bundle: Bundle) -> str:
        """What names this model in a configuration file in any folder.

        A file cannot hold hints, so a model that has some is named by the folder of its `bundle`.
        """
        if self.layout or self.labels or self.normalise:
            return str(bundle.folder)
        return locate_model(self.name or DEFAULT_MODEL)

    def as_default(self, bundle: Bundle) -> DefaultModel:
        """This model as a run announces it to its workers."""
        return DefaultModel(str(bundle.folder), bundle.digest, self.config_name(bundle))
