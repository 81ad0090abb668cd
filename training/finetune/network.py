"""A transformers detector as the trainer sees it, with the library's own loss."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection

from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.network import Design, Network
from tracklane.training.parts.trainable import ClassRows, Losses

_CLASS_LAYERS = ("class_labels_classifier", "class_embed", "enc_score_head", "denoising_class_embed")


class TransformerDetector(Network):
    """DETR, RT-DETR, RT-DETRv2 or D-FINE. Its design's `backbone` is only the name of the architecture."""

    FIT = "stretch"
    MAX_GRADIENT_NORM = 0.1
    OBJECT_PIXELS = 48
    """DETR sees only the map of stride 32."""
    MIN_DEFAULT_SIDE = 352

    def __init__(self, design: Design, model: Any) -> None:
        super().__init__(design, model.config.num_labels)
        self.model = model

    def with_classes(self, labels: Sequence[str]) -> "TransformerDetector":
        """Returns the same architecture for other classes, with random weights."""
        config = copy.deepcopy(self.model.config)
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: index for index, label in enumerate(labels)}
        config.auxiliary_loss = True  # Every decoder layer then gets a loss, as in the papers.
        return TransformerDetector(self.design, AutoModelForObjectDetection.from_config(config))

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        # DETR's "no object" and the padding of the denoising queries come after the classes.
        return {
            layer: ClassRows(after=len(layer.weight) - self.classes)
            for name, layer in self.named_modules()
            if isinstance(layer, nn.Linear | nn.Embedding) and set(name.split(".")) & set(_CLASS_LAYERS)
        }

    def in_backbone(self, parameter_name: str) -> bool:
        return ".backbone." in parameter_name

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        targets = [
            {
                "class_labels": truth.classes,
                "boxes": box_convert(truth.boxes / truth.image_size.repeat(2), "xyxy", "cxcywh"),
            }
            for truth in truths
        ]
        return {"total": self.model(pixel_values=self._normalise(images), labels=targets).loss.float()}

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(pixel_values=self._normalise(images))
        _, height, width, _ = images.shape
        boxes = box_convert(output.pred_boxes, "cxcywh", "xyxy") * output.logits.new_tensor(
            [width, height] * 2
        )
        has_background = output.logits.shape[2] > self.classes
        return boxes, output.logits.softmax(2)[..., :-1] if has_background else output.logits.sigmoid()

    def save(self, folder: Path) -> None:
        """Writes the configuration and the weights, as transformers saves them."""
        self.model.to("cpu", memory_format=torch.contiguous_format).save_pretrained(folder)

    def _normalise(self, images: Tensor) -> Tensor:
        pixels, config = images.float(), self.model.config
        return (
            (pixels - pixels.new_tensor(config.pixel_mean)) / pixels.new_tensor(config.pixel_std)
        ).permute(0, 3, 1, 2)
