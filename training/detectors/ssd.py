"""SSD (Liu et al. 2016): convolutions on ever coarser maps classify and refine default boxes in one pass."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import originals
from tracklane.training.parts.anchors import Shapes, k_means_by_level, per_anchor, shapes_of, tile
from tracklane.training.parts.backbones import ORIGINAL, Stages, open_backbone
from tracklane.training.parts.coders import WEIGHTED
from tracklane.training.parts.layers import Stack, predictor, relu
from tracklane.training.parts.matching import NEGATIVE, Matcher
from tracklane.training.parts.network import Design, Losses, Network, summed
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import Augmentation, Count, sgd

VOC_SIZES, COCO_SIZES = (30, 60, 111, 162, 213, 264, 315), (21, 45, 99, 153, 207, 261, 315)
"""Each level's smallest default box, and so the largest of the level before."""
_MATCHER, _NEGATIVES_PER_POSITIVE, _BEST_PER_CLASS = Matcher(0.5, 0.5, "bipartite"), 3, 400


class SsdDesign(Design, frozen=True, kw_only=True):
    extras: tuple[str, ...] = ("128@1 256@3/2", "128@1 256@3/2")
    """The layers that lead to each map after the backbone's two."""
    steps: tuple[Count, ...] = (8, 16, 32, 64)
    anchors: tuple[Shapes, ...]


def default_boxes(sizes: Sequence[float]) -> tuple[Shapes, ...]:
    return tuple(
        shapes_of([sizes[n], math.sqrt(sizes[n] * sizes[n + 1])], [1])
        + shapes_of([sizes[n]], [2, 1 / 2, 3, 1 / 3][: count - 2])
        for n, count in enumerate((4, 6, 6, 6, 4, 4))
    )


class Ssd(Network):
    FIT = "stretch"
    PAPER_RECIPE = sgd(
        rate=1e-3,
        batch=16,
        passes=2,
        epochs=232,
        drops=(2 / 3, 5 / 6),
        augmentation=Augmentation(
            "ssd", zoom_out=4, least_crop=0.3, crop_overlaps=(0, 0.1, 0.3, 0.5, 0.7, 0.9)
        ),
    )
    PAPER_SIZE = Size(300, 300)
    design: SsdDesign

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> SsdDesign:
        return SsdDesign(size=size, anchors=k_means_by_level(shapes, (8, 16, 32, 64), 4))

    @classmethod
    def paper(cls, size: Size, classes: int) -> SsdDesign:
        if size != cls.PAPER_SIZE:
            raise ValueError(f"the default boxes of the paper's SSD are made for {cls.PAPER_SIZE}")
        return SsdDesign(
            backbone=ORIGINAL,
            size=size,
            extras=("256@1 512@3/2", "128@1 256@3/2", "128@1 256@3v", "128@1 256@3v"),
            steps=(8, 16, 32, 64, 100, 300),
            anchors=default_boxes(VOC_SIZES if classes <= 20 else COCO_SIZES),
            scoring=Scoring(0.01, 0.45, 200),
        )

    def __init__(self, design: SsdDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(design.backbone, (8, 16), pretrained, originals.dilated_vgg16)
        channels, self.extras = [*self.backbone.channels], Stages()
        for layers in design.extras:
            self.extras.append(extra := Stack(channels[-1], layers, relu))
            channels.append(extra.channels)
        self.first_scale = nn.Parameter(torch.full((channels[0],), 20.0))
        self.logits, self.deltas = (
            nn.ModuleList(
                predictor(width, biases * len(shapes), 3)
                for width, shapes in zip(channels, design.anchors, strict=True)
            )
            for biases in ([0] * (classes + 1), [0] * 4)
        )

    def predict(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(N, 4) default boxes, (batch, N, 1 + K) logits and (batch, N, 4) deltas."""
        first, second = self.backbone(pictures)
        # The finest map's features are of another scale than the deeper ones'.
        maps = [functional.normalize(first) * self.first_scale[:, None, None], second, *self.extras(second)]
        levels = list(zip(maps, self.design.anchors, self.design.steps, strict=True))
        return (
            torch.cat([tile(shapes, each, step) for each, shapes, step in levels]),
            torch.cat([per_anchor(self.logits[n](each), self.classes + 1) for n, each in enumerate(maps)], 1),
            torch.cat([per_anchor(self.deltas[n](each), 4) for n, each in enumerate(maps)], 1),
        )

    def losses(self, pictures: Tensor, truths: Sequence[Truth]) -> Losses:
        anchors, logits, deltas = self.predict(pictures)
        all_matches = [_MATCHER(anchors, truth) for truth in truths]

        def of_picture(logits: Tensor, deltas: Tensor, matches: Tensor, truth: Truth) -> Losses:
            positive, surprise = matches >= 0, -logits.log_softmax(1)
            objects, negatives = matches[positive], surprise[matches == NEGATIVE, 0]
            hardest = negatives.topk(min(_NEGATIVES_PER_POSITIVE * len(objects), len(negatives))).values
            wanted = WEIGHTED.encode(truth.boxes[objects], anchors[positive])
            return {
                "class": surprise[positive, truth.classes[objects] + 1].sum() + hardest.sum(),
                "box": functional.smooth_l1_loss(deltas[positive], wanted, reduction="sum"),
            }

        positives = int((torch.stack(all_matches) >= 0).sum())
        return summed(map(of_picture, logits, deltas, all_matches, truths), max(1, positives))

    def detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        anchors, logits, deltas = self.predict(pictures)
        scores = logits.softmax(2)[..., 1:]
        bar = scores.topk(min(_BEST_PER_CLASS, len(anchors)), 1).values[:, -1:]
        return WEIGHTED.decode(deltas, anchors), scores * (scores >= bar)
