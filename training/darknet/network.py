"""A Darknet model in torch, between a bundle's input and output."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import MAX_SIDE, MIN_SIDE, Size
from tracklane.training.darknet.cfg import read_cfg
from tracklane.training.darknet.layers import Head, Layer, Shape, make_layer
from tracklane.training.parts.selection import candidates


class Darknet(nn.Module):
    recordable = False

    def __init__(self, cfg: Path, weights: Path) -> None:
        super().__init__()
        net, *sections = read_cfg(cfg)
        self.size = Size(net.whole("height"), net.whole("width"))
        self.letterbox = bool(net.whole("letter_box", 0, least=0))
        if net.whole("channels", 3) != 3:
            raise net.refusal("does not take three channels")
        self._plan: list[Layer] = []
        shapes = [Shape(3, 1)]
        with torch.device("meta"):  # Nothing is allocated until the weights are known to fit.
            for section in sections:
                self._plan.append(make_layer(section, shapes))
                shapes.append(self._plan[-1].shape)
        self.layers = nn.ModuleList(layer.module for layer in self._plan)
        if len(counts := {layer.classes for layer in self.layers if isinstance(layer, Head)}) != 1:
            raise UserError(
                f"{cfg.name} needs [yolo] or [region] layers, all with the same number of classes."
            )
        self.classes, self.step = counts.pop(), round(max(shape.stride for shape in shapes))
        if any(side % self.step or not MIN_SIDE <= side <= MAX_SIDE for side in self.size):
            raise net.refusal(f"needs a width and height that are multiples of {self.step}, up to {MAX_SIDE}")
        self._last_use = {n + source: n for n, layer in enumerate(self._plan) for source in layer.sources}
        self._load(weights, cfg.name)
        self.eval()

    def forward(self, pictures: Tensor) -> Tensor:
        found = [head(features) for head, features in self.predictions(pictures)]
        return candidates(*(torch.cat(parts, 1) for parts in zip(*found, strict=True)))

    def predictions(self, pictures: Tensor) -> Iterator[tuple[Head, Tensor]]:
        """Each head, with the map that it decodes."""
        outputs = {-1: (pictures.float().permute(0, 3, 1, 2) / 255).to(next(self.parameters()).dtype)}
        for n, (module, layer) in enumerate(zip(self.layers, self._plan, strict=True)):
            inputs = [outputs[n + source] for source in layer.sources]
            if isinstance(module, Head):
                yield module, inputs[0]
            outputs = {number: each for number, each in outputs.items() if self._last_use.get(number, 0) > n}
            outputs[n] = inputs[0] if isinstance(module, Head) else module(*inputs)

    def _stored(self) -> Iterator[Tensor]:
        """In the order of a .weights file."""
        for layer in self.layers:
            match list(layer.children()):
                case [nn.Conv2d() as convolution, nn.BatchNorm2d() as norm, _]:
                    assert norm.running_mean is not None and norm.running_var is not None
                    yield from (
                        norm.bias,
                        norm.weight,
                        norm.running_mean,
                        norm.running_var,
                        convolution.weight,
                    )
                case [nn.Conv2d(bias=Tensor() as bias) as convolution, *_]:
                    yield from (bias, convolution.weight)

    def _load(self, weights: Path, cfg_name: str) -> None:
        # The header is a version, then a count of pictures that has had 64 bits since version 0.2.
        major, minor = map(int, np.resize(np.fromfile(weights, "<i4", 2), 2))
        header = 20 if 10 * major + minor >= 2 else 16
        counts = [tensor.numel() for tensor in self._stored()]
        if (actual := weights.stat().st_size) != (needed := header + 4 * sum(counts)):
            raise UserError(f"{weights.name} has {actual:,} bytes, but {cfg_name} needs {needed:,}.")
        values = torch.from_numpy(np.fromfile(weights, "<f4", offset=header))
        if not values.isfinite().all():
            raise UserError(f"{weights.name} holds values that are not numbers. Its training diverged.")
        self.to_empty(device="cpu").requires_grad_(False)
        for tensor, part in zip(self._stored(), values.split(counts), strict=True):
            tensor.copy_(part.view_as(tensor))
