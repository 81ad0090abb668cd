"""Fast R-CNN's truncated SVD, which makes two thin fully connected layers of a large one."""

from collections.abc import Mapping

import torch
from torch import nn

_MIN_RANK = 96
_RANK_DIVISORS = (4, 16)
"""What the output widths of fc6 and fc7 are divided by to give their SVD ranks. The paper takes 4,096 down to
1,024 and 256."""


def factorise(layer: nn.Linear, rank: int, keep_weights: bool = True) -> nn.Sequential:
    """Returns a rank-`rank` approximation of a linear layer, as two linear layers.

    For weights W = U S Vt, the first is S Vt, and the second is U with the original bias. Without
    `keep_weights` they only have the right shapes, for stored weights to be loaded into.
    """
    first = nn.Linear(layer.in_features, rank, bias=False)
    second = nn.Linear(rank, layer.out_features)
    if keep_weights:
        weight = layer.weight.detach()
        # U holds the eigenvectors of W Wt, which is far smaller than W.
        u = torch.linalg.eigh((weight @ weight.T).double()).eigenvectors[:, -rank:].float()
        first.weight = nn.Parameter(u.T @ weight)
        second.weight = nn.Parameter(u)
        second.bias = layer.bias
    return nn.Sequential(first, second)


def default_ranks(network: nn.Module) -> dict[str, int]:
    """Returns the default rank for each fully connected hidden layer that would shrink, by its name."""
    hidden = [
        (name, layer)
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear) and _parent_name(name) == "hidden"
    ]
    ranks = {}
    for (name, layer), divisor in zip(hidden, _RANK_DIVISORS, strict=False):
        rank = max(layer.out_features // divisor, _MIN_RANK)
        if rank * (layer.in_features + layer.out_features) < layer.weight.numel():
            ranks[name] = rank
    return ranks


def compress(network: nn.Module, ranks: Mapping[str, int], keep_weights: bool = True) -> None:
    """Replaces each layer that `ranks` names with what `factorise` makes of it."""
    for name, rank in ranks.items():
        layer = network.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        network.set_submodule(name, factorise(layer, rank, keep_weights))


def expand(network: nn.Module) -> None:
    """Multiplies each pair of layers that `compress` made back into one."""
    for name, pair in list(network.named_modules()):
        if isinstance(pair, nn.Sequential) and _parent_name(name) == "hidden":
            first, second = pair
            assert isinstance(first, nn.Linear) and isinstance(second, nn.Linear)
            whole = nn.Linear(first.in_features, second.out_features)
            whole.weight, whole.bias = nn.Parameter(second.weight @ first.weight), second.bias
            network.set_submodule(name, whole)


def _parent_name(path: str) -> str:
    """Returns `hidden` for the module path `head.hidden.1`."""
    parent, _, _ = path.rpartition(".")
    return parent.split(".")[-1]
