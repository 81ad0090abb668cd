"""Fast R-CNN's truncated SVD, which makes two thin fully connected layers of a large one."""

from collections.abc import Mapping

import torch
from torch import nn

_MIN_RANK = 96


def factorised(layer: nn.Linear, rank: int, keep_weights: bool = True) -> nn.Sequential:
    """W = U S Vt becomes S Vt without a bias, then U with W's bias."""
    first, second = nn.Linear(layer.in_features, rank, bias=False), nn.Linear(rank, layer.out_features)
    if keep_weights:
        weight = layer.weight.detach()
        # U holds the eigenvectors of W Wt, which is far smaller than W.
        u = torch.linalg.eigh((weight @ weight.T).double()).eigenvectors[:, -rank:].float()
        first.weight, second.weight, second.bias = nn.Parameter(u.T @ weight), nn.Parameter(u), layer.bias
    return nn.Sequential(first, second)


def usual_ranks(network: nn.Module) -> dict[str, int]:
    """By the name of each hidden layer that would shrink: for a width of 4,096, 1,024 and then 256."""
    hidden = [
        (name, layer)
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear) and name.split(".")[-2:-1] == ["hidden"]
    ]
    return {
        name: rank
        for (name, layer), divisor in zip(hidden, (4, 16), strict=False)
        if (rank := max(layer.out_features // divisor, _MIN_RANK)) * sum(layer.weight.shape)
        < layer.weight.numel()
    }


def compress(network: nn.Module, ranks: Mapping[str, int], keep_weights: bool = True) -> None:
    for name, rank in ranks.items():
        layer = network.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        network.set_submodule(name, factorised(layer, rank, keep_weights))
