"""Stores a trained network in a bundle, and is the importer that opens it again."""

import logging
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
import safetensors.torch
import torch
from msgspec import Struct

from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Pixels, fit_batch
from tracklane.engines.errors import UserError
from tracklane.engines.files import check_format, format_of
from tracklane.engines.graphs.export import export_graph
from tracklane.engines.manifest import Manifest
from tracklane.engines.samples import sample_pictures
from tracklane.training.detectors import FAMILIES, family_class
from tracklane.training.parts import svd
from tracklane.training.parts.network import Network

log = logging.getLogger(__name__)

NETWORK_FILE = "torch/network.json"
WEIGHTS_FILE = "torch/weights.safetensors"
NETWORK_FORMAT = 1


class Description(Struct, kw_only=True):
    """The content of `network.json`: what it takes to build the network that the weights belong to."""

    format: int = NETWORK_FORMAT
    family: str
    design: Any
    """The family's own subclass of `Design`. It is a plain dictionary when it has been read."""
    ranks: dict[str, int] = {}
    """The rank of each layer that truncated SVD has compressed, by the layer's name."""


def save(network: torch.nn.Module, description: Description, folder: Path) -> None:
    """Writes the network's description and weights into a bundle's folder."""
    (folder / NETWORK_FILE).parent.mkdir(exist_ok=True)
    (folder / NETWORK_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(description)))
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    (folder / WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))


def write_graph(network: torch.nn.Module, manifest: Manifest, folder: Path, picture: Pixels) -> None:
    """Exports the network to ONNX, and checks that the graph gives its results on an RGB picture."""
    batch = fit_batch(manifest.input, [picture], manifest.input.sizes[-1])
    export_graph(network, folder, manifest.input, batch, manifest.thresholds.weak)


def outline(description: Description, classes: int) -> Network:
    """Builds the described network with random weights, ready to load the stored ones."""
    family = family_class(description.family)
    design_class = get_type_hints(family.default_design)["return"]
    network = family(msgspec.convert(description.design, design_class), classes)
    svd.compress(network, description.ranks, keep_weights=False)
    return network


def load_module(bundle: Bundle) -> Network:
    """Returns a bundle's network with its weights, in evaluation mode. The torch back end calls this."""
    network = outline(read_description(bundle), len(bundle.manifest.labels))
    network.load_state_dict(read_weights(bundle))
    return network.eval()


def read_weights(bundle: Bundle) -> dict[str, torch.Tensor]:
    """Returns the state dictionary that `save` stored. `read_description` verifies its file."""
    return safetensors.torch.load_file(bundle.folder / WEIGHTS_FILE)


def compress(bundle: Bundle) -> None:
    """Rewrites the bundle's weights and graph with truncated SVD. Its manifest is then out of date."""
    name = bundle.manifest.name
    if bundle.manifest.importer != "trained" or bundle.manifest.task != "detector":
        raise UserError(f"--svd is for a detector from `tracklane train`, which {name} is not.")
    description = read_description(bundle)
    network = load_module(bundle)
    if description.ranks or not (ranks := svd.default_ranks(network)):
        raise UserError(f"{name} has no fully connected layers left for --svd to compress.")
    before = _count_weights(network)
    svd.compress(network, ranks)
    log.info("Truncated SVD leaves %d of %d weights.", _count_weights(network), before)
    save(network, msgspec.structs.replace(description, ranks=ranks), bundle.folder)
    if bundle.has_graph:
        write_graph(network.eval(), bundle.manifest, bundle.folder, sample_pictures()[1])


def _count_weights(network: Network) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def read_description(bundle: Bundle) -> Description:
    """Verifies the files that `save` stored, and returns the network's description."""
    bundle.verify("torch/")
    text = (bundle.folder / NETWORK_FILE).read_bytes()
    check_format(format_of(text), NETWORK_FORMAT, f"The network in {bundle.folder}")
    description = msgspec.json.decode(text, type=Description)
    if bundle.manifest.task == "detector" and description.family not in FAMILIES:
        raise UserError(f"{bundle.folder} was trained by a later release. Upgrade Tracklane to open it.")
    return description
