"""The ONNX operators of the YOLO families and of image classifiers, in torch.

Each takes its node's attributes, then its inputs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

from tracklane.engines.errors import UserError

Attributes = dict[str, Any]

HOST_INPUTS = dict.fromkeys(
    (
        *("Clip", "Dropout", "Expand", "Pad", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum", "Reshape"),
        *("Resize", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"),
    ),
    1,
)
"""For each operator, the index of its first shape, axis or limit. From there on, inputs are NumPy arrays."""
_TYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.INT64: torch.int64,
    TensorProto.INT32: torch.int32,
    TensorProto.BOOL: torch.bool,
}


def _padded(
    attributes: Attributes, x: Tensor, kernel: Sequence[int], fill: float
) -> tuple[Tensor, list[int]]:
    """Returns a layer's input, and the padding of rows and of columns that torch is to add on both sides.

    Uneven padding, which TensorFlow's networks have, is added to the input here.
    """
    pads = list(attributes.get("pads", [0, 0, 0, 0]))
    if (mode := attributes.get("auto_pad", b"")).startswith(b"SAME"):
        for axis, side in enumerate(x.shape[2:]):
            stride, dilation = (attributes.get(name, [1, 1])[axis] for name in ("strides", "dilations"))
            total = max(0, (kernel[axis] - 1) * dilation - (side - 1) % stride)
            pads[axis] = total // 2 if mode == b"SAME_UPPER" else total - total // 2
            pads[axis + 2] = total - pads[axis]
    top, left, bottom, right = pads
    if (top, left) == (bottom, right):
        return x, [top, left]
    return functional.pad(x, (left, right, top, bottom), value=fill), [0, 0]


def _conv(attributes: Attributes, x: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    stride, dilation, groups = (attributes.get(name, 1) for name in ("strides", "dilations", "group"))
    x, padding = _padded(attributes, x.to(weight.dtype), weight.shape[2:], 0)
    return functional.conv2d(x, weight, bias, stride, padding, dilation, groups)


def _max_pool(attributes: Attributes, x: Tensor) -> Any:
    x, padding = _padded(attributes, x, attributes["kernel_shape"], -math.inf)
    return functional.max_pool2d(x, **_pooling(attributes), padding=padding)


def _average_pool(attributes: Attributes, x: Tensor) -> Tensor:
    padded, padding = _padded(attributes, x, attributes["kernel_shape"], 0)
    counts_padding = bool(attributes.get("count_include_pad"))
    if padded is not x and not counts_padding:
        raise UserError("The torch back end cannot run this model's uneven padding. Use --backend openvino.")
    return functional.avg_pool2d(
        padded, **_pooling(attributes), padding=padding, count_include_pad=counts_padding
    )


def _pooling(attributes: Attributes) -> dict[str, Any]:
    """Translates the attributes of a pooling node into torch's keyword arguments."""
    return {
        "kernel_size": attributes["kernel_shape"],
        "stride": attributes.get("strides", 1),
        "ceil_mode": bool(attributes.get("ceil_mode")),
    }


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Multiplies matrices in the precision of the weights, if `b` holds any, and else in that of `a`."""
    return a.to(b.dtype) @ b if isinstance(b, torch.nn.Parameter) else a @ b.to(a.dtype)


def _gemm(attributes: Attributes, a: Tensor, b: Tensor, bias: Any = None) -> Any:
    a = (a.T if attributes.get("transA") else a).to(b.dtype)
    product = (a @ (b.T if attributes.get("transB") else b)).float() * attributes.get("alpha", 1.0)
    return product if bias is None else product + bias * attributes.get("beta", 1.0)


def _pad(attributes: Attributes, x: Tensor, pads: Any, value: Any = None, axes: Any = None) -> Tensor:
    if attributes.get("mode", b"constant") != b"constant" or axes is not None:
        raise UserError("The torch back end cannot run this model's padding. Use --backend openvino.")
    last_axis_first = pads.reshape(2, -1).T[::-1].ravel().tolist()
    return functional.pad(x, last_axis_first, value=0 if value is None else value.item())


def _reduction(function: Callable[[Tensor, list[int], bool], Tensor]) -> Callable[..., Tensor]:
    """Returns the operator for a torch function of a tensor, its axes, and whether to keep those."""

    def reduce(attributes: Attributes, x: Tensor, axes: Any = None) -> Tensor:
        chosen = list(range(x.ndim)) if axes is None else axes.tolist()
        return function(x, chosen, bool(attributes.get("keepdims", 1)))

    return reduce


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
    "AveragePool": _average_pool,
    "BatchNormalization": lambda attributes, x, scale, bias, mean, variance: functional.batch_norm(
        x.float(), mean, variance, scale, bias, eps=attributes.get("epsilon", 1e-5)
    ),
    "Cast": lambda attributes, x: x.to(_TYPES[attributes["to"]]),
    "Clip": lambda _, x, *limits: x.clamp(*(None if each is None else each.item() for each in limits)),
    "Concat": lambda attributes, *parts: torch.cat(parts, attributes["axis"]),
    "Conv": _conv,
    "Div": lambda _, a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Dropout": lambda _, x, *__: x,
    "Equal": lambda _, a, b: a == b,
    "Erf": lambda _, x: x.erf(),
    "Exp": lambda _, x: x.exp(),
    "Expand": lambda _, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda attributes, x: x.reshape(x.shape[: attributes.get("axis", 1)].numel(), -1),
    "Gather": _gather,
    "GatherElements": lambda attributes, x, indices: x.gather(attributes.get("axis", 0), indices),
    "Gelu": lambda attributes, x: functional.gelu(
        x, approximate=attributes.get("approximate", b"none").decode()
    ),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
    "GlobalMaxPool": lambda _, x: x.amax((2, 3), keepdim=True),
    "HardSigmoid": lambda attributes, x: (
        x * attributes.get("alpha", 0.2) + attributes.get("beta", 0.5)
    ).clamp(0, 1),
    "HardSwish": lambda _, x: functional.hardswish(x),
    "Identity": lambda _, x: x,
    "IsNaN": lambda _, x: x.isnan(),
    "LayerNormalization": lambda attributes, x, scale, bias=None: functional.layer_norm(
        x.float(), x.shape[attributes.get("axis", -1) :], scale, bias, attributes.get("epsilon", 1e-5)
    ),
    "LeakyRelu": lambda attributes, x: functional.leaky_relu(x, attributes.get("alpha", 0.01)),
    "Less": lambda _, a, b: a < b,
    "LogSoftmax": lambda attributes, x: x.log_softmax(attributes.get("axis", -1)),
    "MatMul": lambda _, a, b: _product(a, b),
    "MaxPool": _max_pool,
    "Mod": lambda _, a, b: a % b,
    "Mul": lambda _, a, b: a * b,
    "Neg": lambda _, x: -x,
    "Pad": _pad,
    "Pow": lambda _, a, b: a**b,
    "PRelu": lambda _, x, slope: torch.where(x < 0, x * slope, x),
    "ReduceL2": _reduction(lambda x, axes, keep: x.float().norm(dim=axes, keepdim=keep)),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Relu": lambda _, x: x.relu(),
    "Reshape": lambda _, x, shape: x.reshape([int(side) or x.shape[n] for n, side in enumerate(shape)]),
    "Resize": _resize,
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Slice": _slice,
    "Softmax": lambda attributes, x: x.softmax(attributes.get("axis", -1)),
    "Split": _split,
    "Sqrt": lambda _, x: x.sqrt(),
    "Squeeze": lambda _, x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Sub": lambda _, a, b: a - b,
    "Tanh": lambda _, x: x.tanh(),
    "Tile": lambda _, x, repeats: x.repeat(repeats.tolist()),
    "TopK": lambda attributes, x, count: x.topk(int(count[0]), attributes.get("axis", -1)),
    "Transpose": lambda attributes, x: x.permute(attributes["perm"]),
    "Unsqueeze": _unsqueeze,
    "Where": lambda _, condition, a, b: torch.where(condition, a, b),
}
