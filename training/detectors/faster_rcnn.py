"""Faster R-CNN (Ren et al. 2015), and what FPN shares with it."""

from collections.abc import Sequence

from torch import Tensor, nn

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import paper_backbones
from tracklane.training.parts.anchors import anchor_shapes, k_means
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.network import Network
from tracklane.training.parts.roi_head import RoiHead
from tracklane.training.parts.roi_pooling import MAX_POOLED_CELLS, RoiPooler
from tracklane.training.parts.rpn import Rpn, RpnDesign
from tracklane.training.parts.trainable import ClassRows, Losses
from tracklane.training.settings import FLIP_ONLY, MULTI_SCALE, Recipe, sgd

_STRIDES = (16,)


class TwoStageDetector(Network):
    """A detector in which an RPN proposes regions, and a RoI head classifies and refines them.

    The two are trained together. No gradient flows through a proposal's corners.
    """

    RECIPE = Recipe(batch=2, augmentation=MULTI_SCALE)
    proposes = True
    rpn: Rpn
    head: RoiHead

    def feature_maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Returns the feature maps for the RPN, and those for the head."""
        raise NotImplementedError

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        return self.head.class_layers()

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        rpn_maps, head_maps = self.feature_maps(images)
        levels = self.rpn(rpn_maps)
        padded, valid = self.rpn.propose(levels, *images.shape[1:3])
        proposals = [boxes[mask] for boxes, mask in zip(padded, valid, strict=True)]
        return self.rpn.losses(levels, truths) | self.head.losses(head_maps, proposals, truths)

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        rpn_maps, head_maps = self.feature_maps(images)
        proposals, valid = self.rpn.propose(self.rpn(rpn_maps), *images.shape[1:3])
        return self.head.detect(head_maps, proposals, valid)


class FasterRcnn(TwoStageDetector):
    """A Fast R-CNN whose proposals come from an RPN on the same feature map."""

    OBJECT_PIXELS = 23
    PAPER_RECIPE = sgd(lr=1e-3, batch=1, epochs=14, lr_drops=(5 / 7,), augmentation=FLIP_ONLY)
    PAPER_SIZE = Size(600, 1000)

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> RpnDesign:
        return RpnDesign(size=size, anchors=(k_means(shapes, 9),))

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> RpnDesign:
        return RpnDesign(
            backbone=ORIGINAL,
            size=size,
            anchors=(anchor_shapes([128, 256, 512]),),
            rpn_width=512,
            inside_only=True,
            min_proposal_side=16,
            training_proposals=(12_000, 2000),
            proposals=(6000, 300),
            head_width=4096,
            dropout=0.5,
            samples=0,
            regions=128,
            scoring=Scoring(min_score=0.05, nms_iou=0.3, max_detections=100),
        )

    def __init__(self, design: RpnDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(design.backbone, _STRIDES, pretrained, paper_backbones.vgg16)
        self.rpn = Rpn(design, self.backbone.channels[0], _STRIDES)
        self.head = RoiHead(design, self.backbone.channels[0], classes, RoiPooler(_STRIDES, design.samples))
        if not design.samples:
            self.max_side = (MAX_POOLED_CELLS - 1) * _STRIDES[0]

    def feature_maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        shared = self.backbone(images)
        return shared, shared
