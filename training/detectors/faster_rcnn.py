"""Faster R-CNN (Ren et al. 2015): Fast R-CNN, whose proposals come from a network on the same map."""

from collections.abc import Sequence

from torch import Tensor

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import originals
from tracklane.training.parts.anchors import k_means, shapes_of
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.network import Losses, Network
from tracklane.training.parts.pooling import MAX_POOLED_CELLS, Pooling
from tracklane.training.parts.roi_head import RoiHead
from tracklane.training.parts.rpn import Rpn, RpnDesign
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import FLIP_ONLY, MULTI_SCALE, Recipe, sgd

_STRIDES = (16,)


class TwoStages(Network):
    """Proposing and classifying are trained together. No gradient flows through a proposal's corners."""

    RECIPE = Recipe(batch=2, augmentation=MULTI_SCALE)
    proposes = True
    rpn: Rpn
    head: RoiHead

    def maps(self, pictures: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Those for the RPN, and those for the head."""
        raise NotImplementedError

    def losses(self, pictures: Tensor, truths: Sequence[Truth]) -> Losses:
        for_rpn, for_head = self.maps(pictures)
        levels = self.rpn(for_rpn)
        boxes, real = self.rpn.propose(levels, *pictures.shape[1:3])
        proposals = [each[kept] for each, kept in zip(boxes, real, strict=True)]
        return self.rpn.losses(levels, truths) | self.head.losses(for_head, proposals, truths)

    def detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        for_rpn, for_head = self.maps(pictures)
        return self.head.detect(for_head, *self.rpn.propose(self.rpn(for_rpn), *pictures.shape[1:3]))


class FasterRcnn(TwoStages):
    OBJECT_PIXELS = 23
    PAPER_RECIPE = sgd(rate=1e-3, batch=1, epochs=14, drops=(5 / 7,), augmentation=FLIP_ONLY)
    PAPER_SIZE = Size(600, 1000)

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> RpnDesign:
        return RpnDesign(size=size, anchors=(k_means(shapes, 9),))

    @classmethod
    def paper(cls, size: Size, classes: int) -> RpnDesign:
        return RpnDesign(
            backbone=ORIGINAL,
            size=size,
            anchors=(shapes_of([128, 256, 512]),),
            rpn_width=512,
            inside_only=True,
            least_side=16,
            training_proposals=(12_000, 2000),
            proposals=(6000, 300),
            head_width=4096,
            dropout=0.5,
            samples=0,
            regions=128,
            scoring=Scoring(0.05, 0.3, 100),
        )

    def __init__(self, design: RpnDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(design.backbone, _STRIDES, pretrained, originals.vgg16)
        self.rpn = Rpn(design, self.backbone.channels[0], _STRIDES)
        self.head = RoiHead(design, self.backbone.channels[0], classes, Pooling(_STRIDES, design.samples))
        if not design.samples:
            self.most_side = (MAX_POOLED_CELLS - 1) * _STRIDES[0]

    def maps(self, pictures: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        shared = self.backbone(pictures)
        return shared, shared
