"""The ONNX operators of the YOLO families, in torch. Each takes its node's attributes, then its inputs."""

from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

from tracklane.engines.errors import UserError

Attributes = dict[str, Any]

HOST_INPUTS = dict.fromkeys(
    ("Expand", "ReduceMax", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"), 1
)
"""For each operator, the index of its first shape or axis input. From there on, inputs are NumPy arrays."""
_TYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.INT64: torch.int64,
    TensorProto.INT32: torch.int32,
    TensorProto.BOOL: torch.bool,
}


def _padding(attributes: Attributes) -> list[int]:
    """Returns the padding of rows and of columns, which must be the same on both sides."""
    pads: list[int] = attributes.get("pads", [0, 0, 0, 0])
    if pads[:2] != pads[2:] or attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
        raise UserError("The torch back end cannot run this model's uneven padding. Use --backend openvino.")
    return pads[:2]


def _conv(attributes: Attributes, x: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    stride, dilation, groups = (attributes.get(name, 1) for name in ("strides", "dilations", "group"))
    return functional.conv2d(x.to(weight.dtype), weight, bias, stride, _padding(attributes), dilation, groups)


def _pooling(attributes: Attributes) -> dict[str, Any]:
    """Translates the attributes of a pooling node into torch's keyword arguments."""
    return {
        "kernel_size": attributes["kernel_shape"],
        "stride": attributes.get("strides", 1),
        "padding": _padding(attributes),
        "ceil_mode": bool(attributes.get("ceil_mode")),
    }


def _resize(attributes: Attributes, x: Tensor, _region: Any, scales: Any = None, *sizes: Any) -> Any:
    if attributes.get("mode", b"nearest") != b"nearest" or sizes:
        raise UserError("The torch back end cannot run this model's resizing. Use --backend openvino.")
    return functional.interpolate(x, scale_factor=scales[2:].tolist())


def _gather(attributes: Attributes, x: Tensor, indices: Tensor) -> Tensor:
    axis = attributes.get("axis", 0) % x.ndim
    # Indexing by a scalar tensor would read it back to the host.
    before: Any = (slice(None),) * axis
    return x[(*before, indices[None])].squeeze(axis)


def _slice(_: Attributes, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    cuts = [slice(None)] * x.ndim
    for n, axis in enumerate(range(len(starts)) if axes is None else axes):
        cuts[axis] = slice(int(starts[n]), int(ends[n]), None if steps is None else int(steps[n]))
    return x[tuple(cuts)]


def _split(attributes: Attributes, x: Tensor, parts: Any = None) -> Any:
    axis = attributes.get("axis", 0)
    return x.chunk(attributes["num_outputs"], axis) if parts is None else x.split(parts.tolist(), axis)


def _unsqueeze(_: Attributes, x: Tensor, axes: Any) -> Tensor:
    for axis in sorted(axes % (x.ndim + len(axes))):
        x = x.unsqueeze(int(axis))
    return x


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "And": lambda _, a, b: a & b,
    "AveragePool": lambda attributes, x: functional.avg_pool2d(
        x, **_pooling(attributes), count_include_pad=bool(attributes.get("count_include_pad"))
    ),
    "Cast": lambda attributes, x: x.to(_TYPES[attributes["to"]]),
    "Concat": lambda attributes, *parts: torch.cat(parts, attributes["axis"]),
    "Conv": _conv,
    "Div": lambda _, a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Equal": lambda _, a, b: a == b,
    "Exp": lambda _, x: x.exp(),
    "Expand": lambda _, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda attributes, x: x.reshape(x.shape[: attributes.get("axis", 1)].numel(), -1),
    "Gather": _gather,
    "GatherElements": lambda attributes, x, indices: x.gather(attributes.get("axis", 0), indices),
    "Identity": lambda _, x: x,
    "LeakyRelu": lambda attributes, x: functional.leaky_relu(x, attributes.get("alpha", 0.01)),
    "Less": lambda _, a, b: a < b,
    "MatMul": lambda _, a, b: a @ b.to(a.dtype),
    "MaxPool": lambda attributes, x: functional.max_pool2d(x, **_pooling(attributes)),
    "Mod": lambda _, a, b: a % b,
    "Mul": lambda _, a, b: a * b,
    "Pow": lambda _, a, b: a**b,
    "ReduceMax": lambda attributes, x, axes: x.amax(axes.tolist(), bool(attributes.get("keepdims", 1))),
    "Relu": lambda _, x: x.relu(),
    "Reshape": lambda _, x, shape: x.reshape([int(side) or x.shape[n] for n, side in enumerate(shape)]),
    "Resize": _resize,
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Slice": _slice,
    "Softmax": lambda attributes, x: x.softmax(attributes.get("axis", -1)),
    "Split": _split,
    "Squeeze": lambda _, x, axes: x.squeeze(axes.tolist()),
    "Sub": lambda _, a, b: a - b,
    "Tile": lambda _, x, repeats: x.repeat(repeats.tolist()),
    "TopK": lambda attributes, x, count: x.topk(int(count[0]), attributes.get("axis", -1)),
    "Transpose": lambda attributes, x: x.permute(attributes["perm"]),
    "Unsqueeze": _unsqueeze,
    "Where": lambda _, condition, a, b: torch.where(condition, a, b),
}
