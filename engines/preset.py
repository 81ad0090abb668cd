"""Presets: INT8 ranges that ship with Tracklane, with which a published model needs no calibration.

They are the files in `presets/`, and `scripts/make_preset.py` writes them.
"""

from pathlib import Path

from msgspec import Struct

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.manifest import Manifest

PRESET_FILES = {DEFAULT_MODEL: Path(__file__).with_name("presets") / "detr-resnet-50.json"}
"""By the model's Hugging Face name, which `engines.zoo` pins to one revision."""


class PresetLayer(Struct, frozen=True):
    """A layer to quantise, and the range of its input.

    It is known by the shape and the Euclidean norm of its weights. Names would not do, since they change with
    the versions of the libraries that export the graph.
    """

    shape: tuple[int, ...]
    norm: float
    low: float
    high: float


class Preset(Struct, frozen=True):
    """The content of a preset's file."""

    normalise: str
    """How the model's pixels are scaled, as a value of `--normalise`."""
    layers: list[PresetLayer]


def preset_file(manifest: Manifest) -> Path | None:
    """Returns the file of a model's preset, or None if it has none."""
    return PRESET_FILES.get(manifest.origin)
