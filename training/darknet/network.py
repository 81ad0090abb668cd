"""A Darknet model as a torch module that takes a bundle's input and gives a bundle's output."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import MAX_SIDE, MIN_SIDE, Size
from tracklane.training.darknet.cfg import read_cfg
from tracklane.training.darknet.layers import Layer, MapShape, YoloHead, build_layer
from tracklane.training.parts.selection import top_candidates


class Darknet(nn.Module):
    """The network that a .cfg file describes, with the weights of a .weights file. It is for inference."""

    recordable = False
    """Whether a forward pass can be recorded as a CUDA graph."""

    def __init__(self, cfg: Path, weights: Path) -> None:
        super().__init__()
        net, *sections = read_cfg(cfg)
        self.size = Size(net.integer("height"), net.integer("width"))
        self.letterbox = net.flag("letter_box")
        if net.integer("channels", 3) != 3:
            raise net.error("does not take three channels")
        self._graph: list[Layer] = []
        shapes = [MapShape(channels=3, stride=1)]
        with torch.device("meta"):  # Nothing is allocated until the weights are known to fit.
            for section in sections:
                layer = build_layer(section, shapes)
                self._graph.append(layer)
                shapes.append(layer.shape)
        self.layers = nn.ModuleList(layer.module for layer in self._graph)
        class_counts = {module.num_classes for module in self.layers if isinstance(module, YoloHead)}
        if len(class_counts) != 1:
            raise UserError(
                f"{cfg.name} needs [yolo] or [region] layers, all with the same number of classes."
            )
        self.num_classes = class_counts.pop()
        self.max_stride = round(max(shape.stride for shape in shapes))
        if any(side % self.max_stride or not MIN_SIDE <= side <= MAX_SIDE for side in self.size):
            raise net.error(
                f"needs a width and height that are multiples of {self.max_stride}, up to {MAX_SIDE}"
            )
        self._last_reader = {n + source: n for n, layer in enumerate(self._graph) for source in layer.sources}
        """For each layer's index, the last layer that takes its output. The image has the index -1."""
        self._load_weights(weights, cfg.name)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        """Returns the `top_candidates` of uint8 RGB images, (batch, height, width, 3)."""
        decoded = [head(features) for head, features in self.predictions(images)]
        boxes, scores = zip(*decoded, strict=True)
        return top_candidates(torch.cat(boxes, 1), torch.cat(scores, 1))

    def predictions(self, images: Tensor) -> Iterator[tuple[YoloHead, Tensor]]:
        """Runs the layers, and yields each head with the (batch, channels, rows, columns) map it takes."""
        dtype = next(self.parameters()).dtype
        outputs = {-1: (images.float().permute(0, 3, 1, 2) / 255).to(dtype)}
        for n, (module, layer) in enumerate(zip(self.layers, self._graph, strict=True)):
            inputs = [outputs[n + source] for source in layer.sources]
            # Outputs that no later layer takes are freed.
            outputs = {index: kept for index, kept in outputs.items() if self._last_reader.get(index, 0) > n}
            if isinstance(module, YoloHead):
                yield module, inputs[0]
                outputs[n] = inputs[0]
            else:
                outputs[n] = module(*inputs)

    def _tensors_in_file_order(self) -> Iterator[Tensor]:
        """Yields the parameters and statistics that a .weights file holds."""
        for layer in self.layers:
            match list(layer.children()):
                case [nn.Conv2d() as convolution, nn.BatchNorm2d() as norm, _]:
                    assert norm.running_mean is not None and norm.running_var is not None
                    yield from (norm.bias, norm.weight, norm.running_mean, norm.running_var)
                    yield convolution.weight
                case [nn.Conv2d(bias=Tensor() as bias) as convolution, *_]:
                    yield from (bias, convolution.weight)

    def _load_weights(self, weights: Path, cfg_name: str) -> None:
        """Checks that a .weights file fits the layers, then allocates them on the CPU and fills them."""
        # The header is a version, then a count of images that has had 64 bits since version 0.2.
        major, minor = map(int, np.resize(np.fromfile(weights, "<i4", 2), 2))
        header_bytes = 20 if 10 * major + minor >= 2 else 16
        counts = [tensor.numel() for tensor in self._tensors_in_file_order()]
        actual_bytes = weights.stat().st_size
        needed_bytes = header_bytes + 4 * sum(counts)
        if actual_bytes != needed_bytes:
            raise UserError(
                f"{weights.name} has {actual_bytes:,} bytes, but {cfg_name} needs {needed_bytes:,}."
            )
        values = torch.from_numpy(np.fromfile(weights, "<f4", offset=header_bytes))
        if not values.isfinite().all():
            raise UserError(f"{weights.name} holds values that are not numbers. Its training diverged.")
        self.to_empty(device="cpu").requires_grad_(False)
        for tensor, part in zip(self._tensors_in_file_order(), values.split(counts), strict=True):
            tensor.copy_(part.view_as(tensor))
