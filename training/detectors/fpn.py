"""The feature pyramid network, or FPN (Lin et al. 2017)."""

from collections.abc import Sequence

from msgspec import field
from torch import Tensor, nn
from torch.nn import functional

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.detectors.faster_rcnn import TwoStageDetector
from tracklane.training.parts.anchors import anchor_shapes, k_means_by_level
from tracklane.training.parts.backbones import open_backbone
from tracklane.training.parts.roi_head import RoiHead
from tracklane.training.parts.roi_pooling import RoiPooler
from tracklane.training.parts.rpn import Rpn, RpnDesign
from tracklane.training.settings import FLIP_ONLY, Count, sgd

_STRIDES = (4, 8, 16, 32)
"""The strides of the levels P2 to P5."""
_RPN_STRIDES = (*_STRIDES, 64)
"""The strides of the levels P2 to P6. Only the RPN uses P6."""


class FpnDesign(RpnDesign, frozen=True, kw_only=True):
    """The architecture of an FPN."""

    pyramid_width: Count = 64
    """The channels of every level."""
    canonical_box_size: Count = field(default=96, name="usual_side")
    """A region of this size, in pixels, is pooled from P4."""


class FeaturePyramid(nn.Module):
    """The top-down pathway and lateral connections, which carry deep features into the fine maps."""

    def __init__(self, in_channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in in_channels)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in in_channels)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Turns the backbone's maps C2 to C5 into the levels P2 to P5."""
        merged = [lateral(features) for lateral, features in zip(self.lateral, maps, strict=True)]
        for level in reversed(range(len(merged) - 1)):
            merged[level] = merged[level] + functional.interpolate(merged[level + 1], scale_factor=2)
        return [smooth(features) for smooth, features in zip(self.smooth, merged, strict=True)]


class Fpn(TwoStageDetector):
    """A Faster R-CNN on feature maps of five sizes, all of which have deep features."""

    PAPER_RECIPE = sgd(
        lr=0.02,
        weight_decay=1e-4,
        batch=2,
        accumulation_steps=8,
        epochs=12,
        lr_drops=(0.75,),
        freeze_norms_at=0,
        augmentation=FLIP_ONLY,
    )
    PAPER_SIZE = Size(800, 1333)

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> FpnDesign:
        return FpnDesign(
            size=size,
            anchors=k_means_by_level(shapes, _RPN_STRIDES, 3),
            rpn_width=64,
            training_proposals=(400, 300),
            proposals=(300, 150),
        )

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> FpnDesign:
        return FpnDesign(
            backbone="resnet50.a1_in1k",
            size=size,
            anchors=tuple(anchor_shapes([8 * stride]) for stride in _RPN_STRIDES),
            pyramid_width=256,
            rpn_width=256,
            min_proposal_side=1e-3,
            training_proposals=(2000, 2000),
            proposals=(1000, 1000),
            canonical_box_size=224,
            head_width=1024,
            samples=2,
            regions=512,
            scoring=Scoring(min_score=0.05, nms_iou=0.5, max_detections=100),
        )

    def __init__(self, design: FpnDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(design.backbone, _STRIDES, pretrained, original=None)
        self.pyramid = FeaturePyramid(self.backbone.channels, design.pyramid_width)
        self.rpn = Rpn(design, design.pyramid_width, _RPN_STRIDES)
        pooler = RoiPooler(_STRIDES, design.samples, design.canonical_box_size)
        self.head = RoiHead(design, design.pyramid_width, classes, pooler)

    def feature_maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        levels = self.pyramid(self.backbone(images))
        p6 = functional.max_pool2d(levels[-1], kernel_size=1, stride=2)
        return [*levels, p6], levels
