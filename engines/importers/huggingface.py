"""Imports the detectors of the transformers library: DETR, RT-DETR, RT-DETRv2 and D-FINE.

Classifiers and embedders are handed on to `huggingface_crops`.
"""

import os
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection
from transformers.utils.logging import disable_progress_bar

from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import fit_batch
from tracklane.engines.errors import UserError
from tracklane.engines.graphs.export import export_graph
from tracklane.engines.importers import huggingface_crops
from tracklane.engines.importers.hints import Hints
from tracklane.engines.manifest import InputSpec, Manifest, Size, Thresholds, check_task
from tracklane.engines.samples import sample_pictures
from tracklane.engines.zoo import pinned_revision

# The library's checks of tensor values can be neither exported nor recorded in a CUDA graph.
os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"

_TORCH_FOLDER = "torch"
_REAL_TIME_TYPES = ("rt_detr", "rt_detr_v2", "d_fine")
_WIDE_SIZES = (Size(320, 800), Size(384, 672), Size(480, 640))
_DETR_INPUT = InputSpec(
    "stretch", (*_WIDE_SIZES, Size(544, 544), *(size.turned(1) for size in _WIDE_SIZES)), step=1
)
_DETR_THRESHOLDS = Thresholds(weak=0.5, confident=0.9, certain=0.95, nms_iou=0.45)
_REAL_TIME_THRESHOLDS = Thresholds(weak=0.25, confident=0.5, certain=0.65, nms_iou=0.6)


class _BundleModule(torch.nn.Module):
    """A transformers network with the input and output of a bundle's graph.

    What comes before and after the network stays in float32, whatever its own precision.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        # The other architectures copy from the host during a pass, which a CUDA graph cannot hold.
        self.recordable: bool = network.config.model_type == "detr"

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        """Maps uint8 RGB (batch, height, width, 3) to float32 candidates (batch, queries, 6).

        The six columns are left, top, right and bottom in input pixels, then score and class index.
        """
        _, height, width, _ = pictures.shape
        config = self.network.config
        channels = zip(pictures.float().unbind(-1), config.pixel_mean, config.pixel_std, strict=True)
        pixels = torch.stack([(plane - mean) / std for plane, mean, std in channels], dim=1)
        output = self.network(pixel_values=pixels.to(self.network.dtype))
        logits, boxes = output.logits.float(), output.pred_boxes.float()
        if config.model_type == "detr":
            scores, classes = logits.softmax(-1)[..., :-1].max(-1)  # The last class is "no object".
        else:
            # Each class is scored by itself, so one query may give several objects.
            _, queries, class_count = logits.shape
            scores, best = logits.flatten(1).sigmoid().topk(queries)
            query = best // class_count
            classes = best - query * class_count
            boxes = boxes.gather(1, query[..., None].expand(-1, -1, 4))
        x, y, w, h = boxes.unbind(-1)
        corners = [(x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height]
        return torch.stack([*corners, scores, classes.float()], dim=-1)


def export(source: str, folder: Path, hints: Hints) -> Manifest:
    """Writes the graph and the weights of a Hugging Face name or a saved folder into `folder`."""
    hints.refuse_onnx_options()
    config = _read_config(source)
    origin = Path(source).name if Path(source).is_dir() else source
    if config.model_type not in ("detr", *_REAL_TIME_TYPES):
        if huggingface_crops.crop_task(config):
            return huggingface_crops.export(source, config, folder, hints, origin)
        wanted = "an image classifier or backbone"
        if hints.task in ("detector", None):
            wanted = "DETR, RT-DETR, RT-DETRv2 or D-FINE" + ("" if hints.task else f", nor {wanted}")
        raise UserError(f"it is a {config.model_type!r} model, and not {wanted}.")
    check_task("it", "detector", hints.task)
    network, spec = _fetch(source, config, hints.size)
    network.save_pretrained(folder / _TORCH_FOLDER)
    config = network.config
    module = _BundleModule(network).eval()
    thresholds = _DETR_THRESHOLDS if config.model_type == "detr" else _REAL_TIME_THRESHOLDS
    labels = hints.labels_for(config.num_labels) or [config.id2label[n] for n in range(config.num_labels)]
    picture = fit_batch(spec, sample_pictures()[1:2], spec.sizes[-1])
    with torch.no_grad():
        expected = module(torch.tensor(picture)).numpy()
    _fold_batch_norms(module)
    export_graph(module, folder, spec, picture, thresholds.weak, expected)
    return Manifest(
        name=Path(source).name,
        origin=origin,
        importer="huggingface",
        labels=tuple("" if label == "N/A" else label for label in labels),
        input=spec,
        thresholds=thresholds,
        repeats_boxes=False,
    )


def load_module(bundle: Bundle) -> torch.nn.Module:
    """Loads the network from the weights in the bundle."""
    bundle.verify(_TORCH_FOLDER)
    disable_progress_bar()
    network = AutoModelForObjectDetection.from_pretrained(bundle.folder / _TORCH_FOLDER, use_safetensors=True)
    _fold_batch_norms(network)
    return _BundleModule(network)


def _read_config(source: str) -> Any:
    """Loads a model's configuration, at its pinned revision if it has one."""
    revision = pinned_revision(source)
    try:
        return AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
    except OSError as error:
        if revision:
            raise UserError("it is not cached yet, and cannot be downloaded from Hugging Face.") from error
        raise UserError(
            "it is not a local file, and Hugging Face has no such model or is unreachable."
        ) from error


def _fetch(source: str, config: Any, size: Size | None) -> tuple[Any, InputSpec]:
    """Loads a detector, at its pinned revision if it has one, and chooses the input sizes to export."""
    revision = pinned_revision(source)
    processor = AutoImageProcessor.from_pretrained(source, revision=revision, trust_remote_code=False)
    # Kept in the configuration, which is saved in the bundle.
    config.pixel_mean, config.pixel_std = _pixel_statistics(processor)

    spec = _DETR_INPUT
    if config.model_type in _REAL_TIME_TYPES:
        # These are trained on squares, and their anchors depend on the size, so the graph has one size.
        trained_size = Size(processor.size["height"], processor.size["width"])
        allowed = InputSpec("stretch", (trained_size,), step=32)
        spec = InputSpec("stretch", allowed.with_size(size or trained_size).sizes)
        config.anchor_image_size = config.eval_size = None
    network = AutoModelForObjectDetection.from_pretrained(
        source, revision=revision, config=config, use_safetensors=True, dtype=torch.float32
    )
    return network, spec


def _pixel_statistics(processor: Any) -> tuple[list[float], list[float]]:
    """Returns each channel's mean and standard deviation, on the scale of 0 to 255."""
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0] * 3, [1] * 3)
    unit = 1 / processor.rescale_factor if processor.do_rescale else 1
    return [unit * value for value in mean], [unit * value for value in std]


def _fold_batch_norms(network: torch.nn.Module) -> None:
    """Folds each batch norm into the convolution before it.

    The frozen ones of transformers would cost two passes over every feature map.
    """
    for parent in list(network.modules()):
        norm: Any
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            plain = type(norm) is torch.nn.BatchNorm2d or type(norm).__name__.endswith("FrozenBatchNorm2d")
            if plain and isinstance(conv, torch.nn.Conv2d):
                statistics = norm.running_mean, norm.running_var, getattr(norm, "eps", 1e-5)
                conv.weight, conv.bias = torch.nn.utils.fuse_conv_bn_weights(
                    conv.weight, conv.bias, *statistics, norm.weight, norm.bias
                )
                setattr(parent, name, torch.nn.Identity())
