"""What a model is shown of one picture: the whole of it, and any enlarged crops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.manifest import Box


class Crop(NamedTuple):
    """A part of a picture, scaled to fill a model's input."""

    box: Box
    """Where it lies, as fractions of the picture's width and height."""
    pixels: NDArray[np.uint8]


class Views(NamedTuple):
    """All that a model is shown of one picture."""

    whole: NDArray[np.uint8]
    """The picture, scaled as `InputSpec.place` says."""
    crops: Sequence[Crop] = ()
