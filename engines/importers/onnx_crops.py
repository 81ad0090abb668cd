"""Imports an ONNX file that gives one row of numbers for each picture: a classifier or an embedder."""

import copy
import logging
import re
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from tracklane.engines.agreement import agreement_measure
from tracklane.engines.bundle import GRAPH_FILE
from tracklane.engines.detector import Pixels, fit_batch
from tracklane.engines.errors import UserError, cause_of
from tracklane.engines.graphs import edit
from tracklane.engines.graphs.dynamic_shapes import make_dynamic
from tracklane.engines.graphs.ends import Reading, assemble, crop_output_nodes
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.labels import labels_from_text, labels_from_yaml, read_labels, two_labels
from tracklane.engines.importers.onnx_pixels import PixelInput
from tracklane.engines.importers.side_files import label_files
from tracklane.engines.manifest import Framing, InputSpec, Manifest, Task, check_task, crop_manifest
from tracklane.engines.reference import Reference
from tracklane.engines.samples import sample_crops

log = logging.getLogger(__name__)

_MIN_AGREEMENT = 0.999
_LABEL_KEYS = ("names", "labels", "classes", "class_names", "id2label")
_FEATURES = re.compile("embed|feat|pool", re.IGNORECASE)
"""Matches the names of outputs that are not class scores."""
_QUANTISED = re.compile("Quantize|QLinear|Integer$")


def gives_rows(model: onnx.ModelProto) -> bool:
    """Returns whether a graph has the inputs and outputs of a classifier or an embedder."""
    has_boxes = any("box" in output.name.lower() for output in model.graph.output)
    return len(edit.inputs_of(model.graph)) == 1 and not has_boxes and bool(_row_outputs(model.graph))


def export(model: onnx.ModelProto, source: Path, folder: Path, hints: Hints) -> Manifest:
    """Converts the file `source`, which is loaded as `model` and `gives_rows`, into a graph in `folder`."""
    if hints.task == "detector":
        raise UserError(
            "it gives one row of numbers for each picture, so it is a classifier or an embedder. "
            "This needs a detector, which finds objects in whole pictures."
        )
    # Its own tensors may have the names of a bundle's, such as `probabilities`.
    graph = onnx.compose.add_prefix_graph(model.graph, "network/", inplace=True)
    if any(_QUANTISED.search(node.op_type) for node in graph.node):
        raise UserError("it is quantised. Give the floating-point file, which `build` can put into INT8.")
    metadata = {item.key.lower(): item.value for item in model.metadata_props}
    output = _choose_output(graph, hints.task)
    pixels = PixelInput(model, metadata, source, hints)
    crops = fit_batch(InputSpec("stretch", (pixels.size,)), sample_crops()[:2], pixels.size)

    def wrapped(network: onnx.ModelProto, reading: Reading, batch: int | str) -> onnx.ModelProto:
        """Gives the network a bundle's input and output."""
        nodes = [*pixels.nodes(), *network.graph.node, *crop_output_nodes(output, reading)]
        return assemble(network.graph, nodes, pixels.size, batch, _task_of(reading))

    def run_as_exported(reading: Reading) -> NDArray[np.float32]:
        try:
            reference = Reference(wrapped(model, reading, pixels.batch or "batch"))
            batches = (crop[None].repeat(pixels.batch or 1, 0) for crop in crops)
            return np.stack([reference.outputs(batch)[0][0] for batch in batches])
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise UserError(f"it does not run on crops of {pixels.size}: {cause_of(error)}") from error

    raw = run_as_exported("raw")
    if not np.isfinite(raw).all():
        raise UserError(f"with {pixels.description}, its output is not numbers. Check --normalise.")
    labels = hints.labels or _stored_labels(metadata, source, raw.shape[1])
    reading = _reading(graph, output, raw, bool(labels), hints.task)
    task = _task_of(reading)
    check_task("it", task, hints.task)
    labels = _checked_labels(labels, raw.shape[1], source) if task == "classifier" else ()

    expected = run_as_exported(reading)
    dynamic = copy.deepcopy(model)
    if pixels.batch:
        make_dynamic(dynamic, pixels.batch, pixels.size, stride=1, dynamic_size=False, anchors=1)
    result = wrapped(dynamic, reading, "batch")
    if not (batched := _agrees(result, crops, expected, task)):
        if pixels.batch > 1:
            raise UserError(f"its graph is tied to a batch of {pixels.batch}. Export it with a batch of 1.")
        log.info("Its graph is tied to a batch of one.")
        result = wrapped(model, reading, 1)
    onnx.save(result, folder / GRAPH_FILE)
    gives = f"{len(labels)} classes, the first {labels[0]!r}" if labels else f"{raw.shape[1]} features"
    log.info(
        "Read as %s with %s and %s.", "a classifier" if labels else "an embedder", pixels.description, gives
    )
    return crop_manifest(
        task,
        name=source.stem,
        origin=source.name,
        importer="onnx_file",
        size=pixels.size,
        labels=labels,
        # Ultralytics shows its classifiers the central square.
        framing=Framing(keeps_aspect=True) if metadata.get("task") == "classify" else None,
        batched=batched,
    )


def _row_outputs(graph: onnx.GraphProto) -> list[str]:
    """Returns the names of the outputs whose shape is that of one row of floats for each picture."""
    has_fixed_batch = any(edit.shape_of(edit.inputs_of(graph)[0])[:1])

    def is_row(output: onnx.ValueInfoProto) -> bool:
        shape = edit.shape_of(output)
        is_float = output.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        lists_boxes = has_fixed_batch and shape in ([0, 6], [0, 7])  # As after a detector's own NMS.
        return is_float and bool(shape) and not lists_boxes and sum(side != 1 for side in shape[1:]) <= 1

    return [output.name for output in graph.output if is_row(output)]


def _choose_output(graph: onnx.GraphProto, task: Task | None) -> str:
    """Returns the first row that is named as features for an embedder, and else the first that is not."""
    return min(_row_outputs(graph), key=lambda name: bool(_FEATURES.search(name)) != (task == "embedder"))


def _reading(
    graph: onnx.GraphProto, output: str, raw: NDArray[np.float32], has_labels: bool, task: Task | None
) -> Reading:
    """Works out what an output means, from its name, its last operator and its `raw` values, (crops, N)."""
    last = next(
        node.op_type
        for node in reversed(edit.needed_for(graph.node, [output]))
        if node.op_type not in edit.LAYOUT_OPERATORS
    )
    is_single = raw.shape[1] == 1
    is_distribution = not is_single and raw.min() >= 0 and np.allclose(raw.sum(axis=1), 1, atol=1e-3)
    if is_distribution or last == "Sigmoid":
        return "probability" if is_single else "probabilities"
    if is_single:
        return "logit"
    if _FEATURES.search(output) and (task == "embedder" or not has_labels):
        return "features"
    return "features" if task == "embedder" and not has_labels else "logits"


def _task_of(reading: Reading) -> Task:
    return "embedder" if reading == "features" else "classifier"


def _stored_labels(metadata: dict[str, str], source: Path, count: int) -> tuple[str, ...]:
    """Returns the labels in a file's metadata, or else in the first file beside it that has `count`."""
    if text := next((metadata[key].strip() for key in _LABEL_KEYS if metadata.get(key)), None):
        return labels_from_yaml(text) if text[:1] in "[{" else labels_from_text(text, count)
    for file in label_files(source):
        try:
            labels = read_labels(str(file), count)
        except UserError as error:
            log.info("%s", error)
            continue
        if len(labels) == count or (count, len(labels)) == (1, 2):
            log.info("The labels are those in %s.", file.name)
            return labels
    return ()


def _checked_labels(labels: tuple[str, ...], count: int, source: Path) -> tuple[str, ...]:
    """Returns a label for each probability of a network that has `count` outputs."""
    if count == 1:
        return two_labels(labels)
    if not labels:
        files = label_files(source)
        beside = f", and {files[0].name} does not list {count}" if files else ""
        raise UserError(
            f"it does not name its {count} classes{beside}. List them in {source.stem}.txt beside it, one on "
            "each line. If it is an embedder, build it with --task embedder."
        )
    if len(labels) != count:
        raise UserError(f"it has {count} classes, but {len(labels)} labels are given, from {labels[0]!r} on.")
    return labels


def _agrees(model: onnx.ModelProto, crops: Pixels, expected: NDArray[np.float32], task: Task) -> bool:
    """Returns whether a graph gives the `expected` rows for one crop, and for all in one batch."""
    try:
        reference = Reference(model)
        found = [*reference.run(crops[:1]), *reference.outputs(crops)[0]]
        return agreement_measure(task, weak=0)(found, [expected[0], *expected]) > _MIN_AGREEMENT
    except Exception:  # ONNX Runtime's errors have no common base.
        return False
