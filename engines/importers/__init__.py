"""Importers, which convert models from other formats into bundles. Each format has its own module."""

from __future__ import annotations

import importlib
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError, needs_full_install
from tracklane.engines.importers.hints import Hints
from tracklane.engines.manifest import Manifest

if TYPE_CHECKING:
    import torch

_BUILT_IN = ("huggingface", "onnx_file")


class Importer(Protocol):
    """The functions that an importer's module provides."""

    def export(self, source: str, folder: Path, hints: Hints) -> Manifest:
        """Writes the graph, and whatever `load_module` needs, into the empty `folder`.

        A graph that takes several input sizes must not depend on `hints.size`: it is cached for all sizes.
        """

    def load_module(self, bundle: Bundle) -> torch.nn.Module:
        """Loads the model in torch, with the same input and output as the bundle's graph.

        The module's attribute `recordable` says whether a pass can be recorded as a CUDA graph.
        """


def get_importer(name: str) -> Importer:
    """Loads a built-in importer, or one that a package such as `training` registers as an entry point."""
    with needs_full_install("This kind of model"):
        if name in _BUILT_IN:
            return cast(Importer, importlib.import_module(f"{__name__}.{name}"))
        registered = entry_points(group="tracklane.importers", name=name)
        if not registered:
            raise UserError(
                f"This bundle was written by the importer {name!r}. Upgrade Tracklane to open it."
            )
        return cast(Importer, registered[name].load())


def load_torch_module(bundle: Bundle) -> torch.nn.Module:
    """Loads a bundle's model in torch, on the CPU and in evaluation mode."""
    # A classifier or an embedder always has a graph, and torch runs that, wherever it came from.
    importer = bundle.manifest.importer if bundle.manifest.task == "detector" else "onnx_file"
    return get_importer(importer).load_module(bundle).eval()
