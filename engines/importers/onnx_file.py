"""Imports ONNX files of the YOLO families: works out a file's layout, and makes a bundle's graph of it.

Classifiers and embedders are handed on to `onnx_crops`.
"""

from __future__ import annotations

import ast
import copy
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from tracklane.engines import LAYOUTS, NORMALISATIONS
from tracklane.engines.agreement import agreement
from tracklane.engines.bundle import GRAPH_FILE, Bundle
from tracklane.engines.detector import fit_batch
from tracklane.engines.errors import UserError
from tracklane.engines.graphs import edit
from tracklane.engines.graphs.dynamic_shapes import make_dynamic
from tracklane.engines.graphs.ends import assemble, normalising_nodes
from tracklane.engines.importers import onnx_crops, ultralytics, yolox
from tracklane.engines.importers.coco import COCO_LABELS
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.labels import labels_from_yaml
from tracklane.engines.manifest import InputSpec, Manifest, Size, check_task
from tracklane.engines.reference import Reference
from tracklane.engines.samples import sample_pictures

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

_PADDING = 114
"""The grey level with which these families pad their training pictures."""
_DEFAULT_SIZE = Size(640, 640)
_MIN_AGREEMENT = 0.999
_MIN_AGREEMENT_WHEN_CROPPED = 0.6
"""The minimum agreement with the original graph when the input's letterbox padding is cropped off. Cropping
changes the output a little, whereas a wrongly cropped grid constant moves every box."""
_OPTIONS = f"--layout {'|'.join(LAYOUTS)}, --labels FILE and --normalise {'|'.join(NORMALISATIONS)}"


def export(source: str, folder: Path, hints: Hints) -> Manifest:
    """Converts the ONNX file at `source` into a bundle's graph in `folder`."""
    loaded = _load(source)
    if not hints.layout and onnx_crops.gives_rows(loaded):
        return onnx_crops.export(loaded, Path(source), folder, hints)
    file = _OnnxFile(loaded, hints)
    if file.layout == "yolox":
        model = yolox.convert(file.model, len(file.labels), file.normalise)
        spec = file.input_spec(dynamic_size=True)
    else:
        model, spec = _most_flexible(file)
    onnx.save(model, folder / GRAPH_FILE)
    return Manifest(
        name=Path(source).stem,
        origin=Path(source).name,
        importer="onnx_file",
        labels=file.labels,
        input=spec,
        thresholds=yolox.THRESHOLDS if file.layout == "yolox" else ultralytics.THRESHOLDS,
        repeats_boxes=file.layout != "nms-free",
    )


def load_module(bundle: Bundle) -> torch.nn.Module:
    """Loads the bundle's graph as a torch module."""
    from tracklane.engines.graphs.torch_module import OnnxModule  # noqa: PLC0415  (`export` needs no torch)

    bundle.verify(GRAPH_FILE)
    return OnnxModule(onnx.load(bundle.graph).graph, bundle.manifest.task)


class _OnnxFile:
    """The user's ONNX file, and what its graph, its metadata and the hints say about it."""

    def __init__(self, model: onnx.ModelProto, hints: Hints) -> None:
        self.model = model
        self._metadata = {item.key: item.value for item in self.model.metadata_props}
        inputs, outputs = edit.inputs_of(self.model.graph), self.model.graph.output
        self._shapes = (
            f"it takes {list(map(edit.shape_of, inputs))} and gives {list(map(edit.shape_of, outputs))}"
        )
        if (task := self._metadata.get("task", "detect")) != "detect":
            raise UserError(f"it is a {task!r} model. Export one whose task is 'detect' or 'classify'.")
        if hints.task not in (None, "detector"):
            if hints.layout or "names" in self._metadata or yolox.find_heads(model.graph):
                check_task("it", "detector", hints.task)
            raise UserError(
                f"{self._shapes}. A classifier or an embedder takes pictures alone, and gives a row for each."
            )
        match list(map(edit.shape_of, inputs)), outputs:
            case [[batch, 3, height, width]], [_]:
                self.batch = batch  # 0 if it is dynamic.
                self.fixed_size = bool(height and width)
            case _:
                raise UserError(
                    f"{self._shapes}. A detector must take [batch, 3, height, width] and give one output."
                )
        stated = ast.literal_eval(self._metadata.get("imgsz", "None")) or _DEFAULT_SIZE
        self.size = Size(height, width) if self.fixed_size else Size(*stated)
        self.stride = max(32, int(float(self._metadata.get("stride", 32))))
        blank = np.zeros((self.batch or 1, 3, *self.size), np.float32)
        shape = Reference(self.model).outputs(blank)[0].shape[1:]

        stored = self._metadata.get("names")
        named = labels_from_yaml(stored) if stored and not (hints.labels and hints.layout) else None
        self.layout = self._layout(hints.layout, shape, named)
        self.labels = self._labels(hints.labels, named, shape)
        self.normalise = hints.normalise or ("bgr-0-255" if self.layout == "yolox" else "0-1")
        classes = f"{len(self.labels)} classes, the first {self.labels[0]!r}"
        log.info("Read as %s with %s pixels and %s.", self.layout, self.normalise, classes)

    def input_spec(self, dynamic_size: bool, batched: bool = True) -> InputSpec:
        """Returns the bundle's input sizes.

        `dynamic_size` adds sizes that fit 16:9 and 4:3 pictures, so that no time goes on padding to a square.
        """

        def fitted(side: float, limit: int) -> int:
            return min(limit, math.ceil(side / self.stride) * self.stride)

        height, width = self.size
        sizes = {self.size}
        if dynamic_size:
            for ratio in (9 / 16, 3 / 4):
                sizes.add(Size(fitted(width * ratio, height), width))
                sizes.add(Size(height, fitted(height * ratio, width)))
        return InputSpec(
            fit="letterbox",
            sizes=tuple(sorted(sizes)),
            padding=_PADDING,
            step=self.stride if dynamic_size else None,
            largest=self.size if self.fixed_size and self.layout != "yolox" else None,
            batched=batched,
        )

    def _layout(self, given: str | None, shape: tuple[int, ...], labels: tuple[str, ...] | None) -> str:
        """Returns the `given` layout or else the recognised one, if one picture's output `shape` fits it."""
        layout = given
        if len(shape) == 2 and not given:
            if yolox.find_heads(self.model.graph):
                layout = "yolox"
            elif labels:
                layout = ultralytics.layout_of(shape, len(labels), self._metadata)
        if layout is None or len(shape) != 2:
            raise UserError(f"its layout is not recognised: {self._shapes}. Describe it with {_OPTIONS}.")
        rows, columns = shape
        if layout == "yolov8":
            fits = 4 < rows < columns
        elif layout == "nms-free":
            fits = columns == 6
        else:
            fits = 5 < columns < rows
        if not fits:
            raise UserError(f"it does not have the layout {layout}: {self._shapes}.")
        return layout

    def _labels(
        self, given: tuple[str, ...] | None, named: tuple[str, ...] | None, shape: tuple[int, ...]
    ) -> tuple[str, ...]:
        """Returns the class names: those `given` by the user, else `named` in the file, else COCO's."""
        labels = given or named
        count = ultralytics.class_count_of(self.layout, shape)
        if count is None and named:
            count = len(named)
        if labels is None and self.layout == "yolox" and count == len(COCO_LABELS):
            log.info("The file names no classes, so COCO's 80 are assumed. If it has others, give --labels.")
            return COCO_LABELS
        if labels is None:
            raise UserError(f"it does not name its {count or 'own'} classes. Give them with --labels FILE.")
        if count not in (None, len(labels)):
            raise UserError(
                f"it has {count} classes, but {len(labels)} labels are given, from {labels[0]!r} on."
            )
        return labels


def _load(source: str) -> onnx.ModelProto:
    """Loads an ONNX file, converted to float32 and to the operator set of bundles."""
    try:
        model = onnx.load(source, format="protobuf")
    except DecodeError as error:
        raise UserError("it is not a valid ONNX file.") from error
    if not model.graph.node:
        raise UserError("it is not a valid ONNX file.")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            widened = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(widened, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT16:
            attribute.i = onnx.TensorProto.FLOAT
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    converted = onnx.version_converter.convert_version(model, edit.OPSET)
    onnx.helper.set_model_props(converted, {item.key: item.value for item in model.metadata_props})
    return converted


def _most_flexible(file: _OnnxFile) -> tuple[onnx.ModelProto, InputSpec]:
    """Converts the file to a bundle's graph and its input spec, with a dynamic batch and size if possible.

    Each is made dynamic only if the results still agree with the original file's.
    """

    def wrapped(model: onnx.ModelProto, spec: InputSpec, batch: int | str) -> onnx.ModelProto:
        """Gives the network a bundle's input and output."""
        graph = model.graph
        nodes = [*normalising_nodes(file.normalise, edit.inputs_of(graph)[0].name), *graph.node]
        nodes += ultralytics.decoding_nodes(file.layout, graph.output[0].name, len(file.labels))
        return assemble(graph, nodes, ("height", "width") if spec.step else file.size, batch)

    spec = file.input_spec(not file.fixed_size)
    pictures = fit_batch(spec, sample_pictures()[1:3], file.size)
    as_exported = Reference(wrapped(file.model, spec, file.batch or "batch"))
    expected = [as_exported.outputs(picture[None].repeat(file.batch or 1, 0))[0][0] for picture in pictures]
    if not all(rows[:, 4].min() >= 0 and rows[:, 4].max() <= 1.001 for rows in expected):
        raise UserError(f"read as {file.layout}, its scores are not between 0 and 1. Check {_OPTIONS}.")

    for dynamic_size, batched in ((True, True), (True, False), (False, True), (False, False)):
        spec = file.input_spec(dynamic_size, batched)
        model = copy.deepcopy(file.model)
        if file.batch or file.fixed_size:
            make_dynamic(
                model,
                batch=file.batch or 1,
                size=file.size,
                stride=file.stride,
                dynamic_size=dynamic_size and file.fixed_size,
                anchors=3 if file.layout == "yolov5" else 1,
            )
        graph = wrapped(model, spec, "batch" if batched else 1)
        if _agrees(graph, spec, pictures, expected):
            if not (dynamic_size and batched):
                log.info("Its graph is tied to %s.", f"the size {file.size}" if batched else "a batch of one")
            return graph, spec
    if file.batch != 1:
        raise UserError(f"its graph is tied to a batch of {file.batch}. Export it with a batch of 1.")
    return wrapped(file.model, spec, 1), spec


def _agrees(
    model: onnx.ModelProto, spec: InputSpec, pictures: np.ndarray, expected: list[np.ndarray]
) -> bool:
    """Returns whether a graph gives the `expected` results, and runs at the smallest sizes of `spec`."""
    weak = ultralytics.THRESHOLDS.weak
    _, height, width, _ = pictures.shape
    try:
        reference = Reference(model)
        found = reference.outputs(pictures)[0] if spec.batched else reference.run(pictures)
        # The samples are wide, so the lowest bucket of full width cuts off only padding.
        cropped = reference.run(pictures[:, : min(size.height for size in spec.sizes if size.width == width)])
        # The narrowest bucket cuts into the picture, so it only has to run.
        reference.run(pictures[:1, :, : min(size.width for size in spec.sizes if size.height == height)])
        return (
            agreement(found, expected, weak) > _MIN_AGREEMENT
            and agreement(cropped, expected, weak) > _MIN_AGREEMENT_WHEN_CROPPED
        )
    except Exception:  # ONNX Runtime's errors have no common base.
        return False
