"""Runs a convolutional ONNX graph in torch, for models that exist only as a graph.

Integer constants and shape arithmetic stay on the host as NumPy arrays. A forward pass therefore never
waits for the GPU, and can be captured as a CUDA graph.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn import functional

from engines.errors import UserError

Attributes = dict[str, Any]


def _padding(attributes: Attributes) -> list[int]:
    pads: list[int] = attributes.get("pads", [0, 0, 0, 0])
    if pads[:2] != pads[2:] or attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
        raise UserError("The torch back end cannot run this model's uneven padding. Use --backend openvino.")
    return pads[:2]


def _conv(attributes: Attributes, x: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    stride, dilation, groups = (attributes.get(name, 1) for name in ("strides", "dilations", "group"))
    return functional.conv2d(x.to(weight.dtype), weight, bias, stride, _padding(attributes), dilation, groups)


def _max_pool(attributes: Attributes, x: torch.Tensor) -> torch.Tensor:
    stride, round_up = attributes.get("strides", 1), bool(attributes.get("ceil_mode"))
    return functional.max_pool2d(
        x, attributes["kernel_shape"], stride, _padding(attributes), ceil_mode=round_up
    )


def _resize(attributes: Attributes, x: torch.Tensor, _region: Any, scales: Any = None, *sizes: Any) -> Any:
    if attributes.get("mode", b"nearest") != b"nearest" or sizes:
        raise UserError("The torch back end cannot run this model's resizing. Use --backend openvino.")
    return functional.interpolate(x, scale_factor=scales[2:].tolist())


def _gather(attributes: Attributes, x: Any, indices: Any) -> Any:
    axis = attributes.get("axis", 0)
    if isinstance(x, np.ndarray):
        return x.take(indices, axis)
    return torch.stack([x.select(axis, int(index)) for index in indices], axis)


def _reshape(_: Attributes, x: Any, shape: Any) -> Any:
    return x.reshape([int(side) or x.shape[axis] for axis, side in enumerate(shape)])


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "Cast": lambda _, x: x.float(),
    "Concat": lambda attributes, *parts: torch.cat(parts, attributes["axis"]),
    "Conv": _conv,
    "Equal": lambda _, a, b: a == b,
    "Exp": lambda _, x: x.exp(),
    "Gather": _gather,
    "Identity": lambda _, x: x,
    "LeakyRelu": lambda attributes, x: functional.leaky_relu(x, attributes.get("alpha", 0.01)),
    "MaxPool": _max_pool,
    "Mul": lambda _, a, b: a * b,
    "ReduceMax": lambda attributes, x: x.amax(attributes["axes"], keepdim=True),
    "Relu": lambda _, x: x.relu(),
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda _, x: np.array(x.shape),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Split": lambda attributes, x, parts: x.split(parts.tolist(), attributes["axis"]),
    "Sub": lambda _, a, b: a - b,
    "Transpose": lambda attributes, x: x.permute(attributes["perm"]),
    "Where": lambda _, condition, a, b: torch.where(condition, a, b),
}


class OnnxModule(torch.nn.Module):
    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__()
        if unknown := {node.op_type for node in graph.node} - {*_OPERATORS, "Constant", "Range"}:
            names = ", ".join(sorted(unknown))
            raise UserError(f"The torch back end cannot run this model's {names}. Use --backend openvino.")
        self._input, self._output = graph.input[0].name, graph.output[0].name
        arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._steps = []
        for node in graph.node:
            attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
            if node.op_type == "Constant":
                arrays[node.output[0]] = onnx.numpy_helper.to_array(attributes["value"])
            else:
                self._steps.append((node.op_type, attributes, list(node.input), list(node.output)))

        scales = {name for kind, _, inputs, _ in self._steps if kind == "Resize" for name in inputs}
        self._weight_names = [
            name for name, array in arrays.items() if array.dtype.kind == "f" and name not in scales
        ]
        self.weights = torch.nn.ParameterList(torch.tensor(arrays.pop(name)) for name in self._weight_names)
        self._host_values = {**arrays, "": None}  # An empty name stands for an input that is left out.
        self._last_use = {name: n for n, (_, _, inputs, _) in enumerate(self._steps) for name in inputs}

    def forward(self, pictures: torch.Tensor) -> Any:
        values: dict[str, Any] = {**self._host_values, self._input: pictures}
        values.update(zip(self._weight_names, self.weights, strict=True))
        for n, (kind, attributes, inputs, outputs) in enumerate(self._steps):
            arguments = [values[name] for name in inputs]
            if kind == "Range":
                start, stop, step = map(int, arguments)
                result = torch.arange(start, stop, step, device=pictures.device)
            else:
                result = _OPERATORS[kind](attributes, *arguments)
            values.update(zip(outputs, result if kind == "Split" else [result], strict=True))
            for name in inputs:
                if self._last_use[name] == n:
                    values.pop(name, None)
        return values[self._output]
