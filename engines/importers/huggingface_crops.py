"""Imports the image classifiers of transformers and timm, and embedders from them or from bare backbones."""

import logging
from pathlib import Path
from typing import Any

import torch
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_MAPPING_NAMES

from tracklane.engines.errors import UserError, cause_of
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.labels import two_labels
from tracklane.engines.importers.processor_probe import probe
from tracklane.engines.importers.torch_network import write_crop_bundle
from tracklane.engines.manifest import InputSpec, Manifest, Size, Task, check_task, crop_manifest

log = logging.getLogger(__name__)

_TIMM = "timm_wrapper"
"""The model type under which transformers loads timm's models."""


class _Rows(torch.nn.Module):
    """A transformers network that maps normalised RGB to one row of logits or features for each picture."""

    def __init__(self, network: Any, is_bgr: bool) -> None:
        super().__init__()
        self.network = network
        self._is_bgr = is_bgr

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.network(pixel_values=pixels[:, [2, 1, 0]] if self._is_bgr else pixels)
        rows: torch.Tensor | None = output.get("logits", output.get("pooler_output"))
        if rows is None:
            raise UserError("it gives no pooled features, so it cannot be an embedder.")
        rows = rows.flatten(1)
        # The softmax of 0 and a single logit is that logit's sigmoid.
        return torch.cat([rows * 0, rows], dim=1) if rows.shape[1] == 1 else rows


def crop_task(config: Any) -> Task | None:
    """Returns whether a configuration is that of a classifier or of an embedder, or None if of neither."""
    if config.model_type == _TIMM:
        return "classifier" if config.num_labels else "embedder"
    architecture = (config.architectures or [""])[0]
    if "ForImageClassification" in architecture:
        return "classifier"
    return "embedder" if MODEL_FOR_IMAGE_MAPPING_NAMES.get(config.model_type) == architecture else None


def export(source: str, config: Any, folder: Path, hints: Hints, origin: str) -> Manifest:
    """Writes the graph of a Hugging Face name or a saved folder, whose configuration has a `crop_task`."""
    made_for = crop_task(config)
    assert made_for is not None
    task = "embedder" if hints.task == "embedder" else made_for
    check_task("it", task, hints.task)
    labels = _labels(config, hints) if task == "classifier" else ()
    try:
        processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    except OSError as error:
        raise UserError("it has no preprocessor_config.json. Save its image processor beside it.") from error
    preprocessing = probe(processor)
    size = preprocessing.size
    if hints.size:
        size = InputSpec("stretch", (size,), step=1).with_size(hints.size).sizes[0]

    network = _load(source, config, has_head=made_for == "classifier")
    if task != made_for:
        _remove_head(network)
    rows = _Rows(network, preprocessing.is_bgr).eval()
    if size != preprocessing.size:
        _require_size(rows, size)
    manifest = crop_manifest(
        task,
        name=Path(source).name,
        origin=origin,
        importer="huggingface",
        size=size,
        labels=labels,
        # An embedder has to see all of an object: the centre of a person lacks the head and the legs.
        framing=preprocessing.framing if task == "classifier" else None,
    )
    return write_crop_bundle(rows, folder, manifest, preprocessing.mean, preprocessing.std).manifest


def _labels(config: Any, hints: Hints) -> tuple[str, ...]:
    """Returns the user's labels, or else the configuration's."""
    stored = tuple(str(config.id2label[number]) for number in range(config.num_labels))
    if config.num_labels == 1:
        return two_labels(hints.labels or stored)
    if config.problem_type == "multi_label_classification":
        log.info("The model scores each label by itself. Tracklane takes the best as a crop's only label.")
    if not hints.labels and stored[0] == "LABEL_0":
        log.info(
            "The model does not name its classes, so they are LABEL_0 and so on. Give them with --labels."
        )
    return hints.labels_for(config.num_labels) or stored


def _load(source: str, config: Any, has_head: bool) -> Any:
    """Loads the network, and refuses one of which transformers would fill a part with random weights."""
    kind: Any = AutoModelForImageClassification if has_head else AutoModel
    network, loading = kind.from_pretrained(
        source, config=config, use_safetensors=True, dtype=torch.float32, output_loading_info=True
    )
    if missing := sorted(loading["missing_keys"]):
        raise UserError(f"its weights are incomplete: {len(missing)} are missing, such as {missing[0]}.")
    return network


def _remove_head(network: Any) -> None:
    """Makes a classifier give, as its logits, the pooled features that its last layer was fed."""
    if network.config.model_type == _TIMM:
        network.timm_model.reset_classifier(0)
        return
    heads = [
        name
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Linear)
        and "classifier" in name
        and layer.out_features == network.num_labels
    ]
    if not heads:
        raise UserError("its classifying layer is not recognised, so it cannot be an embedder.")
    for name in heads:
        network.set_submodule(name, torch.nn.Identity())


@torch.no_grad()
def _require_size(rows: _Rows, size: Size) -> None:
    """Raises `UserError` if the network is tied to another input size, as most vision transformers are."""
    try:
        rows(torch.zeros(1, 3, *size))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(f"it does not take the size {size}: {cause_of(error)}") from error
