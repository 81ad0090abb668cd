"""One module for each kind of model that can become a bundle."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from tracklane.engines.errors import UserError

if TYPE_CHECKING:
    import torch

    from tracklane.engines.bundle import Bundle
    from tracklane.engines.importers.hints import Hints
    from tracklane.engines.manifest import Manifest

_NAMES = ("huggingface", "onnx_file")


class Importer(Protocol):
    def export(self, source: str, folder: Path, hints: Hints) -> Manifest:
        """Writes the graph, and whatever `load_module` needs, into the empty `folder`."""

    def load_module(self, bundle: Bundle) -> torch.nn.Module:
        """The model in torch, with the input and output of the bundle's graph.

        Its attribute `recordable` says whether a pass can be recorded as a CUDA graph.
        """


def get_importer(name: str) -> Importer:
    """Ours, or one that another package, such as `training`, registers as an entry point."""
    if name in _NAMES:
        return cast(Importer, importlib.import_module(f"{__name__}.{name}"))
    from importlib.metadata import entry_points

    if not (registered := entry_points(group="tracklane.importers", name=name)):
        raise UserError(f"This bundle was written by the importer {name!r}. Upgrade Tracklane to open it.")
    return cast(Importer, registered[name].load())
