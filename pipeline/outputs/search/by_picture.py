"""Searches a history for the tracks that are most like a picture of one object."""

from typing import TYPE_CHECKING

from sqlalchemy import Connection

from tracklane.engines.appearance import appearance_vector, space_of
from tracklane.engines.crop_model import CropModel
from tracklane.engines.detector import Pixels
from tracklane.engines.errors import UserError
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.outputs.search.finding import find
from tracklane.pipeline.outputs.search.ranking import Vector
from tracklane.pipeline.outputs.search.results import Filters, Found

if TYPE_CHECKING:
    from tracklane.engines.bundle import Bundle


def find_picture(
    connection: Connection, crop: Pixels, filters: Filters, embedder: "Bundle | None" = None
) -> Found:
    """Ranks tracks by their likeness to an RGB crop. `embedder` stands in for one that has been moved."""

    def describe(space: str, models: list[str]) -> Vector:
        if space == space_of(None):
            return appearance_vector(crop)
        bundle = embedder if embedder and space_of(embedder.digest) == space else _embedder_of(space, models)
        return appearance_vector(crop, _open(bundle).run([crop])[0])

    return find(connection, describe, filters)


def _embedder_of(space: str, models: list[str]) -> "Bundle":
    """Returns the embedder that made a space's vectors, from among the names that it had."""
    reason = "Another release of Tracklane described them."
    for name in filter(None, models):
        try:
            bundle = ModelSpec(name).bundle(task="embedder")
        except (UserError, OSError) as error:
            reason = f"Their embedder {name} cannot be opened: {error}"
        else:
            if space_of(bundle.digest) == space:
                return bundle
            reason = f"Their embedder {name} has changed since they were stored."
    raise UserError(reason)


def _open(bundle: "Bundle") -> CropModel:
    from tracklane.engines.backends import open_runner  # noqa: PLC0415  (Colours alone need no back end.)

    # For one picture, a GPU's engine would take far longer to build or load than it could save.
    return CropModel(bundle.manifest, open_runner(bundle, "openvino"))
