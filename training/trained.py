"""A trained network within a bundle. This is the importer that opens it again."""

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
from tracklane.engines.graphs.export import export_graph
from tracklane.engines.manifest import Manifest
from tracklane.engines.samples import sample_pictures
from tracklane.training.detectors import FAMILIES, family_class
from tracklane.training.parts import svd
from tracklane.training.parts.network import Network

log = logging.getLogger(__name__)

NETWORK_FILE, WEIGHTS_FILE = "torch/network.json", "torch/weights.safetensors"
NETWORK_FORMAT = 1


class Description(Struct, kw_only=True):
    format: int = NETWORK_FORMAT
    family: str
    design: Any
    ranks: dict[str, int] = {}
    """Of the layers that were compressed."""


def save(network: Network, description: Description, folder: Path) -> None:
    (folder / NETWORK_FILE).parent.mkdir(exist_ok=True)
    (folder / NETWORK_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(description)))
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    (folder / WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))


def write_graph(network: Network, manifest: Manifest, folder: Path, picture: Pixels) -> None:
    """It is checked on the RGB `picture`."""
    batch = fit_batch(manifest.input, [picture], manifest.input.sizes[-1])
    with torch.no_grad():
        expected = network(torch.tensor(batch)).numpy()
    export_graph(network, folder, manifest.input, batch, expected, manifest.thresholds.weak)


def outline(description: Description, classes: int) -> Network:
    """Without its weights."""
    family = family_class(description.family)
    network = family(msgspec.convert(description.design, get_type_hints(family.fitted)["return"]), classes)
    svd.compress(network, description.ranks, keep_weights=False)
    return network


def load_module(bundle: Bundle) -> Network:
    network = outline(_describe(bundle), len(bundle.manifest.labels))
    network.load_state_dict(safetensors.torch.load_file(bundle.folder / WEIGHTS_FILE))
    return network.eval()


def compress(bundle: Bundle) -> None:
    """Rewrites the bundle's weights and graph with truncated SVD. Its manifest is then out of date."""
    name = bundle.manifest.name
    if bundle.manifest.importer != "trained":
        raise UserError(f"--svd is for the output of `tracklane train`, which {name} is not.")
    description, network = _describe(bundle), load_module(bundle)
    if description.ranks or not (ranks := svd.usual_ranks(network)):
        raise UserError(f"{name} has no fully connected layers left for --svd to compress.")
    before = sum(each.numel() for each in network.parameters())
    svd.compress(network, ranks)
    log.info(
        "Truncated SVD leaves %d of %d weights.", sum(each.numel() for each in network.parameters()), before
    )
    save(network, msgspec.structs.replace(description, ranks=ranks), bundle.folder)
    if bundle.has_graph:
        write_graph(network.eval(), bundle.manifest, bundle.folder, sample_pictures()[1])


def _describe(bundle: Bundle) -> Description:
    bundle.verify("torch/")
    description = msgspec.json.decode((bundle.folder / NETWORK_FILE).read_bytes(), type=Description)
    if description.format > NETWORK_FORMAT or description.family not in FAMILIES:
        raise UserError(f"{bundle.folder} was trained by a later release. Upgrade Tracklane to open it.")
    return description
