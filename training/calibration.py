"""Chooses what runs in INT8 and where its values are clipped, from the user's own pictures."""

import copy
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from tracklane.engines.agreement import agreement
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Pixels
from tracklane.engines.errors import UserError
from tracklane.engines.graphs import edit
from tracklane.engines.graphs.int8 import Range, Ranges, activation_steps, convolutions_by_input, to_int8
from tracklane.engines.reference import Reference
from tracklane.training.progress import progress

log = logging.getLogger(__name__)

PICTURES, MIN_PICTURES = 48, 8
_JUDGED_PICTURES, _RANKING_PICTURES = 8, 2
_VALUES_PER_PICTURE = 8192
_GOOD_AGREEMENT = 0.95
# Once this share of the layers stays in floating point, the rest of the speed is worth a little accuracy.
_FAIR_AGREEMENT, _FAIR_SHARE = 0.9, 0.2


def calibrate(bundle: Bundle, pictures: Pixels, signed: bool) -> Ranges:
    """`pictures` is a batch at one input size. Those that judge the result do not set the ranges."""
    model, thresholds = onnx.load(bundle.graph), bundle.manifest.thresholds
    if not convolutions_by_input(model.graph):
        raise UserError(f"{bundle.manifest.name} has no floating-point convolutions to put into INT8.")
    held_out, reference = pictures[1::3], Reference(model)
    expected = np.concatenate([reference.run(each[None]) for each in progress(held_out, "Detecting")])
    if expected[..., 4].max() < thresholds.weak:
        raise UserError(
            "The model finds nothing in the calibration pictures. Give some that show its objects."
        )
    busiest = np.argsort(-(expected[..., 4] ** 2).sum(axis=1))[:_JUDGED_PICTURES]
    held_out, expected = held_out[busiest], expected[busiest]
    ranges = _measure_ranges(model, np.delete(pictures, np.s_[1::3], axis=0), signed)
    simulation = _Simulation(model, ranges, signed)

    def agreement_with(quantised: Iterable[str], count: int) -> float:
        return agreement(simulation.run(held_out[:count], quantised), expected[:count], thresholds.weak)

    alone = {name: agreement_with([name], _RANKING_PICTURES) for name in progress(ranges, "Ranking layers")}
    most_sensitive_first = sorted(ranges, key=alone.__getitem__)
    counts = sorted({0, *(math.ceil(1.4**power) for power in range(2, 30))} & set(range(len(ranges))))
    for kept in progress(counts, "Keeping sensitive layers in floating point"):
        measured = agreement_with(most_sensitive_first[kept:], _JUDGED_PICTURES)
        if measured >= (_FAIR_AGREEMENT if kept >= _FAIR_SHARE * len(ranges) else _GOOD_AGREEMENT):
            log.info(
                "INT8 agrees %.3f with FP32, with %d of %d layer inputs kept in floating point.",
                *(measured, kept, len(ranges)),
            )
            return {name: ranges[name] for name in most_sensitive_first[kept:]}
    raise UserError(f"{bundle.manifest.name} loses too much accuracy in INT8. Build it without --precision.")


def _measure_ranges(model: onnx.ModelProto, pictures: Pixels, signed: bool) -> Ranges:
    names, probe = list(convolutions_by_input(model.graph)), copy.deepcopy(model)
    del probe.graph.output[:]
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    edit.set_nodes(probe.graph, probe.graph.node)
    session, random = Reference(probe), np.random.default_rng(0)
    seen: dict[str, list[tuple[Any, ...]]] = {name: [] for name in names}
    for picture in progress(pictures, "Measuring ranges"):
        for name, tensor in zip(names, session.outputs(picture[None]), strict=True):
            means = tensor.swapaxes(0, 1).reshape(tensor.shape[1], -1).mean(axis=1)
            seen[name].append(
                (tensor.min(), tensor.max(), means, random.choice(tensor.ravel(), _VALUES_PER_PICTURE))
            )
    return {name: _best_range(rows, signed) for name, rows in seen.items()}


def _best_range(seen: Sequence[tuple[Any, ...]], signed: bool) -> Range:
    """Clipping rare extremes buys finer steps for the rest. This trade has the least squared error."""
    lows, highs, means, samples = zip(*seen, strict=True)
    values, channel_means = np.concatenate(samples), tuple(np.mean(means, axis=0).tolist())

    def error(limits: Range) -> float:
        scale, zero = activation_steps(limits, signed)
        steps = np.iinfo(zero.dtype)
        rounded = np.rint(values / scale).clip(steps.min - int(zero), steps.max - int(zero)) * scale
        return float(np.mean((rounded - values) ** 2))

    low, high = float(min(0, *lows)), float(max(0, *highs))
    return min((Range(low * n / 10, high * n / 10, channel_means) for n in range(10, 2, -1)), key=error)


class _Simulation:
    """The graph with a switch for each tensor, so that trying a choice of layers needs no compiling."""

    def __init__(self, model: onnx.ModelProto, ranges: Ranges, signed: bool) -> None:
        switched = copy.deepcopy(model)
        to_int8(switched, ranges, signed)
        graph, nodes = switched.graph, []
        exact, rounded = edit.constants_of(model.graph), edit.constants_of(graph)
        self._feeds: dict[str, dict[str, NDArray[Any]]] = {}
        self._defaults: dict[str, NDArray[Any]] = {}
        plain = {node.output[0]: node for node in model.graph.node}
        for node in graph.node:
            tensor = node.input[0].removesuffix("/dq") if node.input else ""
            if node.op_type == "Conv" and tensor in ranges:
                original, names = (
                    plain[node.output[0]].input,
                    [f"{node.output[0]}/{part}" for part in ("w", "b")],
                )
                weights, bias = rounded[f"{node.output[0]}/weights"], rounded[node.input[2]]
                self._feeds.setdefault(tensor, {}).update(zip(names, (weights, bias), strict=True))
                own_bias = exact.get(original[-1]) if len(original) > 2 else None
                self._defaults |= {
                    names[0]: exact[original[1]],
                    names[1]: 0 * bias if own_bias is None else own_bias,
                }
                node.input[1:] = names
            nodes.append(node)
            if (
                node.op_type == "DequantizeLinear"
                and (tensor := node.output[0].removesuffix("/dq")) in ranges
            ):
                switch, node.output[0] = f"{tensor}/on", f"{tensor}/rounded"
                self._feeds.setdefault(tensor, {})[switch], self._defaults[switch] = (
                    np.array(True),
                    np.array(False),
                )
                nodes.append(
                    onnx.helper.make_node("Where", [switch, node.output[0], tensor], [f"{tensor}/dq"])
                )
        for name, value in self._defaults.items():
            kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, kind, value.shape))
        edit.set_nodes(graph, nodes)
        self._session = Reference(switched)

    def run(self, pictures: Pixels, quantised: Iterable[str]) -> list[NDArray[np.float32]]:
        feeds = self._defaults | {
            name: value for each in quantised for name, value in self._feeds[each].items()
        }
        return [self._session.outputs(picture[None], feeds)[0][0] for picture in pictures]
