"""The models that the inference workers serve, as a decoder knows them."""

from collections.abc import Mapping
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.pipeline.transport.request_queues import ServedModel


class Catalogue(NamedTuple):
    """What the inference workers serve. The mappings are as in their reports."""

    default: ServedModel
    further: Mapping[str, ServedModel]
    unusable: Mapping[str, str]

    def find(self, name: str) -> ServedModel | None:
        """None while it is being loaded."""
        if name in self.unusable and name not in self.further:
            raise UserError(self.unusable[name])
        return self.further.get(name)

    def serves(self, model: ServedModel) -> bool:
        return any(each.digest == model.digest for each in (self.default, *self.further.values()))
