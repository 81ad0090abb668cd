"""Finds out how a transformers or timm image processor prepares a picture, by showing it test patterns.

Their configurations differ from one architecture to the next, in fields and in meaning. What they do is
always the same, though: they cut, scale, and normalise each channel.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Framing, Size

_PATTERN_SIDE = 512


class Preprocessing(NamedTuple):
    """What an image processor does."""

    size: Size
    framing: Framing
    mean: list[float]
    """What is subtracted from red, green and blue, on the scale of 0 to 255."""
    std: list[float]
    """What they are then divided by."""
    is_bgr: bool


def probe(processor: Any) -> Preprocessing:
    """Measures what `processor` does. Raises `UserError` if that is more than Tracklane can do."""

    def process(pixels: NDArray[Any]) -> NDArray[np.float64]:
        """Returns the network's input, (3, height, width), for an RGB picture."""
        picture = Image.fromarray(np.rint(pixels).astype(np.uint8))
        return np.asarray(processor(images=picture, return_tensors="pt")["pixel_values"][0], np.float64)

    square = (_PATTERN_SIDE, _PATTERN_SIDE, 3)
    black, white, red = (process(np.full(square, colour)) for colour in (0, 255, (255, 0, 0)))
    if black.ndim != 3 or len(black) != 3:
        raise UserError(f"it takes inputs of the shape {black.shape}, and not one colour picture.")
    size = Size(*black.shape[1:])
    low, span = black[:, 0, 0], (white - black)[:, 0, 0]

    def share_of_width(aspect: float) -> float:
        """Returns how much of its width is kept of a picture that is `aspect` times as wide as the input."""
        width = round(_PATTERN_SIDE * aspect * size.width / size.height)
        ramp = np.broadcast_to(255 * _centres(width)[:, None], (_PATTERN_SIDE, width, 3))
        planes = process(ramp)
        if np.ptp(planes[0], axis=0).max() > span[0] / 100:
            raise UserError("its image processor pads pictures, which Tracklane does not do for crops.")
        row = (planes[0, 0] - low[0]) / span[0]
        return float(np.polyfit(_centres(len(row)), row, 1)[0])

    centre = min(1.0, share_of_width(1))
    framing = Framing(
        centre=size.width / round(size.width / centre),
        keeps_aspect=share_of_width(2) < 0.75 * centre,
        bicubic=_is_bicubic(processor),
        rounds_down=not _is_timm(processor),
    )
    is_bgr = bool(red[2, 0, 0] != low[2])
    order = np.s_[::-1] if is_bgr else np.s_[:]
    return Preprocessing(
        size, framing, (-255 * low / span)[order].tolist(), (255 / span)[order].tolist(), is_bgr
    )


def _centres(count: int) -> NDArray[np.float64]:
    """Returns the centre of each of a row's pixels, as a fraction of its width."""
    return (np.arange(count) + 0.5) / count


def _is_timm(processor: Any) -> bool:
    return hasattr(processor, "data_config")


def _is_bicubic(processor: Any) -> bool:
    if _is_timm(processor):
        return bool(processor.data_config["interpolation"] == "bicubic")
    return getattr(processor, "resample", None) == Image.Resampling.BICUBIC
