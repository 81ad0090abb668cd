"""INT8 calibration: chooses which layers are quantised, and their ranges, from the user's own pictures.

Only convolutions are considered. They are most of a network's work, and attention loses the most accuracy.
"""

import copy
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from tracklane.engines.agreement import agreement_measure
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Pixels
from tracklane.engines.errors import UserError
from tracklane.engines.graphs import edit
from tracklane.engines.graphs.int8 import Range, Ranges, activation_steps, layers_by_input, to_int8
from tracklane.engines.reference import Reference
from tracklane.training.progress import progress

log = logging.getLogger(__name__)

PICTURES = 48
"""How many pictures calibration asks for."""
MIN_PICTURES = 8
_VALIDATION_PICTURES = 8
"""How many pictures judge a choice of layers."""
_RANKING_PICTURES = 2
"""How many pictures judge each layer alone."""
_RANKING_CROPS = 8
"""The same for a classifier or an embedder, to which a picture is a single object."""
_SAMPLES_PER_PICTURE = 8192
_GOOD_AGREEMENT = 0.95
# Once this fraction of the layers stays in floating point, the rest of the speed is worth a little accuracy.
_FAIR_FRACTION = 0.2
_FAIR_AGREEMENT = 0.9

Tensors = dict[str, NDArray[Any]]
"""Values by their name in a graph."""


class _Statistics(NamedTuple):
    """What one tensor held for one picture."""

    low: float
    high: float
    channel_means: NDArray[np.float32]
    samples: NDArray[np.float32]
    """A random choice of its values."""


def calibrate(bundle: Bundle, pictures: Pixels, signed: bool) -> Ranges:
    """Returns the ranges of the convolutions' inputs that can be INT8. Sensitive ones are left out.

    `pictures` is a (count, height, width, 3) RGB batch at one input size. A third of them are held out to
    judge the result, and the others set the ranges. `signed` is for TensorRT, whose ranges centre on 0.
    """
    model = onnx.load(bundle.graph)
    min_score = bundle.manifest.thresholds.weak
    if not layers_by_input(model.graph):
        raise UserError(f"{bundle.manifest.name} has no floating-point convolutions to put into INT8.")
    every_third = np.s_[1::3]
    if bundle.manifest.task == "detector":
        held_out, expected = _busiest_pictures(model, pictures[every_third], min_score)
        ranking_pictures = _RANKING_PICTURES
    else:
        held_out, expected = pictures[every_third], Reference(model).run(pictures[every_third])
        ranking_pictures = _RANKING_CROPS
    agreement = agreement_measure(bundle.manifest.task, min_score)
    ranges = _measure_ranges(model, np.delete(pictures, every_third, axis=0), signed)
    simulation = _Simulation(model, ranges, signed)

    def agreement_with(quantised: Iterable[str], count: int) -> float:
        return agreement(simulation.run(held_out[:count], quantised), expected[:count])

    alone = {name: agreement_with([name], ranking_pictures) for name in progress(ranges, "Ranking layers")}
    most_sensitive_first = sorted(ranges, key=alone.__getitem__)
    # The number of layers that stay in floating point grows geometrically, so that few trials are needed.
    counts = sorted({0, *(math.ceil(1.4**power) for power in range(2, 30))} & set(range(len(ranges))))
    for kept in progress(counts, "Keeping sensitive layers in floating point"):
        quantised = most_sensitive_first[kept:]
        measured = agreement_with(quantised, len(held_out))
        needed = _FAIR_AGREEMENT if kept >= _FAIR_FRACTION * len(ranges) else _GOOD_AGREEMENT
        if measured >= needed:
            log.info(
                "INT8 agrees %.3f with FP32, with %d of %d layer inputs kept in floating point.",
                measured,
                kept,
                len(ranges),
            )
            return {name: ranges[name] for name in quantised}
    raise UserError(f"{bundle.manifest.name} loses too much accuracy in INT8. Build it without --precision.")


def _busiest_pictures(
    model: onnx.ModelProto, pictures: Pixels, min_score: float
) -> tuple[Pixels, NDArray[np.float32]]:
    """Returns the pictures with the most and strongest detections, in that order, and their FP32 outputs."""
    reference = Reference(model)
    outputs = np.concatenate([reference.run(picture[None]) for picture in progress(pictures, "Detecting")])
    scores = outputs[..., 4]  # A row of the output is four corners, a score and a class.
    if scores.max() < min_score:
        raise UserError(
            "The model finds nothing in the calibration pictures. Give some that show its objects."
        )
    busiest = np.argsort(-(scores**2).sum(axis=1))[:_VALIDATION_PICTURES]
    return pictures[busiest], outputs[busiest]


def open_probe(model: onnx.ModelProto, names: Iterable[str]) -> Reference:
    """Loads a copy of a graph whose outputs are the named tensors."""
    probe = copy.deepcopy(model)
    del probe.graph.output[:]
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    edit.set_nodes(probe.graph, probe.graph.node)
    return Reference(probe)


def _measure_ranges(model: onnx.ModelProto, pictures: Pixels, signed: bool) -> Ranges:
    """Runs the model on the pictures, and returns the best range for each convolution's input."""
    names = list(layers_by_input(model.graph))
    reference = open_probe(model, names)
    random = np.random.default_rng(0)
    statistics: dict[str, list[_Statistics]] = {name: [] for name in names}
    for picture in progress(pictures, "Measuring ranges"):
        for name, tensor in zip(names, reference.outputs(picture[None]), strict=True):
            channel_means = tensor.swapaxes(0, 1).reshape(tensor.shape[1], -1).mean(axis=1)
            samples = random.choice(tensor.ravel(), _SAMPLES_PER_PICTURE)
            statistics[name].append(
                _Statistics(float(tensor.min()), float(tensor.max()), channel_means, samples)
            )
    return {name: _best_range(by_picture, signed) for name, by_picture in statistics.items()}


def _best_range(by_picture: Sequence[_Statistics], signed: bool) -> Range:
    """Returns the range with the least squared error. Clipping rare extremes buys finer steps elsewhere."""
    values = np.concatenate([each.samples for each in by_picture])
    channel_means = tuple(np.mean([each.channel_means for each in by_picture], axis=0).tolist())

    def squared_error(limits: Range) -> float:
        scale, zero = activation_steps(limits, signed)
        steps = np.iinfo(zero.dtype)
        rounded = np.rint(values / scale).clip(steps.min - int(zero), steps.max - int(zero)) * scale
        return float(np.mean((rounded - values) ** 2))

    low = min(0.0, *(each.low for each in by_picture))
    high = max(0.0, *(each.high for each in by_picture))
    candidates = (Range(low * tenths / 10, high * tenths / 10, channel_means) for tenths in range(10, 2, -1))
    return min(candidates, key=squared_error)


class _Simulation:
    """A graph in which INT8 can be switched on for each tensor, so that trying a choice needs no compiling.

    The switches, and the convolutions' weights and biases, are inputs of the graph.
    """

    def __init__(self, model: onnx.ModelProto, ranges: Ranges, signed: bool) -> None:
        switched = copy.deepcopy(model)
        to_int8(switched, ranges, signed)
        graph = switched.graph
        self._exact_inputs: Tensors = {}
        # By tensor, the inputs that replace exact ones when it is quantised.
        self._quantised_inputs: dict[str, Tensors] = {name: {} for name in ranges}
        exact, rounded = edit.constants_of(model.graph), edit.constants_of(graph)
        originals = {node.output[0]: node for node in model.graph.node}
        nodes = []
        for node in graph.node:
            nodes.append(node)
            if node.op_type == "Conv" and node.input[0].removesuffix("/dq") in ranges:
                self._make_weights_inputs(node, originals[node.output[0]], exact, rounded)
            elif node.op_type == "DequantizeLinear" and node.output[0].removesuffix("/dq") in ranges:
                nodes.append(self._switch_after(node))
        for name, value in self._exact_inputs.items():
            dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, value.shape))
        edit.set_nodes(graph, nodes)
        self._reference = Reference(switched)

    def run(self, pictures: Pixels, quantised: Iterable[str]) -> list[NDArray[np.float32]]:
        """Returns the graph's output for each picture, with only the named tensors in INT8."""
        inputs = dict(self._exact_inputs)
        for tensor in quantised:
            inputs |= self._quantised_inputs[tensor]
        return [self._reference.outputs(picture[None], inputs)[0][0] for picture in pictures]

    def _make_weights_inputs(
        self, convolution: onnx.NodeProto, original: onnx.NodeProto, exact: Tensors, rounded: Tensors
    ) -> None:
        """Makes a quantised convolution take its weights and bias from inputs of the graph."""
        tensor, output = convolution.input[0].removesuffix("/dq"), convolution.output[0]
        weights_name, bias_name = f"{output}/w", f"{output}/b"
        rounded_bias = rounded[convolution.input[2]]
        self._quantised_inputs[tensor] |= {
            weights_name: rounded[f"{output}/weights"],
            bias_name: rounded_bias,
        }
        has_bias = len(original.input) > 2 and original.input[2] in exact
        self._exact_inputs[weights_name] = exact[original.input[1]]
        self._exact_inputs[bias_name] = exact[original.input[2]] if has_bias else np.zeros_like(rounded_bias)
        convolution.input[1:] = [weights_name, bias_name]

    def _switch_after(self, dequantise: onnx.NodeProto) -> onnx.NodeProto:
        """Returns a Where node that selects the quantised or the exact tensor, by a boolean graph input.

        The node takes over the output name of `dequantise`, whose own output is renamed.
        """
        tensor = dequantise.output[0].removesuffix("/dq")
        switch, rounded = f"{tensor}/on", f"{tensor}/rounded"
        dequantise.output[0] = rounded
        self._quantised_inputs[tensor][switch] = np.array(True)
        self._exact_inputs[switch] = np.array(False)
        return onnx.helper.make_node("Where", [switch, rounded, tensor], [f"{tensor}/dq"])
