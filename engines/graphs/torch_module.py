"""Runs an ONNX graph in torch, for models that exist only as a graph.

Whatever does not depend on the pixels, such as shapes and grids, is worked out on the host once for each
input shape. A later pass therefore never waits for the GPU, and can be recorded as a CUDA graph.
"""

from typing import Any, NamedTuple

import onnx
import torch
from onnx.reference import ReferenceEvaluator

from tracklane.engines.errors import UserError
from tracklane.engines.graphs.edit import LEARNED_OPERATORS, OPSET, constants_of
from tracklane.engines.graphs.torch_operators import HOST_INPUTS, OPERATORS, Attributes
from tracklane.engines.manifest import Task


class _Step(NamedTuple):
    """One ONNX node with its attributes decoded. `on_host` is set if it does not depend on pixel values."""

    node: onnx.NodeProto
    attributes: Attributes
    on_host: bool


class OnnxModule(torch.nn.Module):
    """A bundle's ONNX graph as a torch module.

    Only the layers' weights are parameters, and of a detector only the convolutions'. So in float16, its
    boxes are still decoded in float32.
    """

    recordable = True

    def __init__(self, graph: onnx.GraphProto, task: Task = "detector") -> None:
        super().__init__()
        self._input = graph.input[0].name
        self._output = graph.output[0].name
        constants = constants_of(graph)
        layers = {"Conv"} if task == "detector" else LEARNED_OPERATORS
        weights = {name for node in graph.node if node.op_type in layers for name in node.input[1:]}
        self._weight_names = sorted(weights & constants.keys())
        self.weights = torch.nn.ParameterList(
            torch.tensor(constants.pop(name)) for name in self._weight_names
        )
        self._constants = {**constants, "": None}  # An empty name stands for an input that is left out.
        self._steps = []
        host_names = set(self._constants)
        for node in graph.node:
            on_host = node.op_type == "Shape" or host_names.issuperset(node.input)
            if on_host:
                host_names.update(node.output)
            if node.output[0] not in constants:
                attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
                self._steps.append(_Step(node, attributes, on_host))
        if unknown := {step.node.op_type for step in self._steps if not step.on_host} - OPERATORS.keys():
            names = ", ".join(sorted(unknown))
            raise UserError(f"The torch back end cannot run this model's {names}. Use --backend openvino.")
        self._last_use = {name: n for n, step in enumerate(self._steps) for name in step.node.input}
        self._by_shape: dict[torch.Size, tuple[dict[str, Any], dict[str, torch.Tensor]]] = {}
        """For each input shape, the values computed on the host, and the copies of them on the device."""

    def forward(self, pictures: torch.Tensor) -> Any:
        """Maps uint8 RGB (batch, height, width, 3) to the output that `engines.bundle` describes."""
        host, uploaded = self._by_shape.setdefault(pictures.shape, (dict(self._constants), {}))
        values = {self._input: pictures, **dict(zip(self._weight_names, self.weights, strict=True))}

        def argument(node: onnx.NodeProto, index: int, name: str) -> Any:
            """Returns one input of a node, uploading a host value the first time that the device needs it."""
            if name in values:
                return values[name]
            if not name or index >= HOST_INPUTS.get(node.op_type, len(node.input)):
                return host[name]
            if name not in uploaded:
                uploaded[name] = torch.tensor(host[name], device=pictures.device)
            return uploaded[name]

        for n, (node, attributes, on_host) in enumerate(self._steps):
            if not on_host:
                arguments = (argument(node, index, name) for index, name in enumerate(node.input))
                result = OPERATORS[node.op_type](attributes, *arguments)
                values.update(
                    zip(node.output, result if isinstance(result, tuple) else [result], strict=True)
                )
            elif node.output[0] not in host:
                inputs = {name: values[name] if name in values else host[name] for name in node.input if name}
                results = ReferenceEvaluator(node, opsets={"": OPSET}).run(None, inputs)
                host.update(zip(node.output, results, strict=True))
            for name in node.input:
                if self._last_use[name] == n:
                    values.pop(name, None)
        return values[self._output]
