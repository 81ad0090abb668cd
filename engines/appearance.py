"""Describes how an object looks, as a vector by which `tracklane find` ranks tracks."""

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.colours import colour_signatures
from tracklane.engines.detector import Pixels

_COLOUR_SPACE = "colour-1"
"""Histories hold vectors under this name, so the way that they are made must never change."""


def space_of(embedder_digest: str | None) -> str:
    """Returns the name of the vectors that are made with an embedder, or with none."""
    return f"{_COLOUR_SPACE}+{embedder_digest}" if embedder_digest else _COLOUR_SPACE


def appearance_vector(crop: Pixels, embedding: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    """Returns a vector of unit length for an RGB crop of one object, and any embedder's row for that crop."""
    colours = _unit(colour_signatures(crop, np.array([[0.0, 0, 1, 1]]))[0].astype(np.float32))
    return colours if embedding is None else _unit(np.concatenate([colours, embedding]))


def _unit(vector: NDArray[np.float32]) -> NDArray[np.float32]:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)
