"""The models that the inference workers serve, as a decoder knows them."""

from collections.abc import Mapping
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.pipeline.transport.request_queues import ServedModel


class Catalogue(NamedTuple):
    """The models that the inference workers serve or have refused, gathered from their heartbeats."""

    default: ServedModel
    named: Mapping[str, ServedModel]
    """Per-camera models by the name that a camera gives, and teachers by their digests."""
    refusals: Mapping[str, str]
    """Why a model could not be loaded, by the same keys."""

    def find(self, name: str) -> ServedModel | None:
        """The model of this name, or None while it is being loaded. Raises `UserError` if it was refused."""
        if name in self.refusals and name not in self.named:
            raise UserError(self.refusals[name])
        return self.named.get(name)

    def serves(self, model: ServedModel) -> bool:
        """Whether any worker serves this model, under any name."""
        return any(each.digest == model.digest for each in (self.default, *self.named.values()))
