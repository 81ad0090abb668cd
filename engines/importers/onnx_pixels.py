"""Works out what input an ONNX classifier or embedder expects: its layout, size and normalisation."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
import yaml

from tracklane.engines.errors import UserError
from tracklane.engines.graphs import edit
from tracklane.engines.graphs.ends import normalising_nodes
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.side_files import PREPROCESSOR_FILE
from tracklane.engines.manifest import InputSpec, Size
from tracklane.engines.text import decode_text

_DEFAULT_SIZE = Size(224, 224)
_PLANES = "tracklane_input"


class _Preprocessor(msgspec.Struct):
    """The fields of a `preprocessor_config.json` that say what a network's input is."""

    size: int | dict[str, int | None] | None = None
    crop_size: int | dict[str, int | None] | None = None
    do_center_crop: bool | None = None
    do_normalize: bool = True
    image_mean: float | list[float] | None = None
    image_std: float | list[float] | None = None

    def input_size(self) -> Size | None:
        size = (self.crop_size if self.do_center_crop else None) or self.size
        if not isinstance(size, dict):
            return Size(size, size) if size else None
        height, width = (size.get(side) or size.get("shortest_edge") for side in ("height", "width"))
        return Size(height, width) if height and width else None


class PixelInput:
    """The input of a user's graph. Making one edits the graph to take float32 (batch, 3, height, width).

    Attributes:
        batch: The batch size that the graph was exported for, or 0 if that is dynamic.
        size: The size of the crops that it is to be given.
        description: Its normalisation and where that comes from, for people.
    """

    def __init__(self, model: onnx.ModelProto, metadata: dict[str, str], source: Path, hints: Hints) -> None:
        graph = model.graph
        (value,) = edit.inputs_of(graph)
        match edit.shape_of(value):
            case [batch, 3, height, width]:
                channels_last = False
            case [batch, height, width, 3]:
                channels_last = True
            case shape:
                raise UserError(
                    f"it takes {shape}, and not [batch, 3, height, width] or [batch, height, width, 3]."
                )
        self.batch: int = batch
        preprocessor = _read_preprocessor(source.with_name(PREPROCESSOR_FILE))
        if height and width:
            spec = InputSpec("stretch", (Size(height, width),))
        else:
            stated = _stated_size(metadata) or preprocessor.input_size() or _DEFAULT_SIZE
            spec = InputSpec("stretch", (), step=1).with_size(stated)
        self.size = (spec.with_size(hints.size) if hints.size else spec).sizes[0]

        self._normalise: str | tuple[list[float], list[float]]
        if hints.normalise:
            self._normalise, reason = hints.normalise, "as given"
        elif value.type.tensor_type.elem_type == onnx.TensorProto.UINT8:
            self._normalise, reason = "0-255", "since it takes bytes"
        elif own := _scaled_inside(graph, value.name):
            self._normalise, reason = own, "since it scales them itself"
        elif statistics := _stated_statistics(metadata, preprocessor):
            self._normalise, reason = statistics, "as stated with the file"
        elif metadata.get("task") == "classify":
            self._normalise, reason = "0-1", "as for Ultralytics"
        else:
            self._normalise = "0-1" if channels_last else "imagenet"
            reason = "assumed: build it with --normalise if that is wrong"
        scaling = self._normalise if isinstance(self._normalise, str) else "normalised"
        self.description = f"{scaling} pixels of {self.size} ({reason})"

        order = [0, 2, 3, 1] if channels_last else [0, 1, 2, 3]
        graph.node.insert(0, onnx.helper.make_node("Transpose", [_PLANES], [value.name], perm=order))
        value.CopyFrom(onnx.helper.make_tensor_value_info(_PLANES, onnx.TensorProto.FLOAT, None))

    def nodes(self) -> list[onnx.NodeProto]:
        """Returns nodes that turn a bundle's input into the edited graph's."""
        return normalising_nodes(self._normalise, _PLANES)


def _read_preprocessor(path: Path) -> _Preprocessor:
    if not path.is_file():
        return _Preprocessor()
    try:
        return msgspec.json.decode(decode_text(path.read_bytes()), type=_Preprocessor)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{path.name} beside it cannot be read: {error}.") from None


def _numbers(name: str, value: Any, count: int) -> list[float]:
    """Returns `count` numbers from a list or a single number, either of which may be written as text."""
    try:
        parsed = yaml.safe_load(f"[{value.strip('[]() ')}]") if isinstance(value, str) else value
        numbers = np.broadcast_to(np.array(parsed, float), count)
    except (yaml.YAMLError, TypeError, ValueError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise UserError(f"its {name} is given as {value!r}, which is not one number or {count}.")
    return list(numbers.tolist())


def _stated_size(metadata: dict[str, str]) -> Size | None:
    return Size(*map(int, _numbers("imgsz", metadata["imgsz"], 2))) if "imgsz" in metadata else None


def _stated_statistics(
    metadata: dict[str, str], preprocessor: _Preprocessor
) -> tuple[list[float], list[float]] | None:
    """Returns the mean and standard deviation that come with a file, on the scale of 0 to 255."""
    stated: Any = [metadata.get(name) or metadata.get(f"image_{name}") for name in ("mean", "std")]
    if None in stated:
        stated = [preprocessor.image_mean, preprocessor.image_std] if preprocessor.do_normalize else [0, 1]
    if None in stated:
        return None
    mean, std = _numbers("mean", stated[0], 3), _numbers("std", stated[1], 3)
    if min(std) <= 0:
        raise UserError(f"its std is given as {stated[1]!r}, and must be above 0.")
    unit = 255 if max(*mean, *std) <= 1 else 1
    return [unit * each for each in mean], [unit * each for each in std]


def _scaled_inside(graph: onnx.GraphProto, name: str) -> str | None:
    """Returns the range of pixels that a graph expects, if its first step is to normalise them.

    The size of that step's constant tells: it is about 1 for pixels from 0 to 1, and about 255, or the
    inverse of that, for pixels from 0 to 255.
    """
    constants = edit.constants_of(graph)
    for node in graph.node:
        if name not in node.input or node.op_type == "Shape":
            continue
        if node.op_type in edit.LAYOUT_OPERATORS:
            name = node.output[0]
            continue
        operands = [constants[each] for each in node.input if each in constants]
        if node.op_type not in ("Add", "Sub", "Mul", "Div") or not operands:
            return None
        magnitude = float(np.abs(operands[0]).max())
        if node.op_type == "Mul":
            return "0-255" if magnitude < 0.1 else "0-1"
        return "0-255" if magnitude > 10 else "0-1"
    return None
