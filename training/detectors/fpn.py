"""Feature pyramid network (Lin et al. 2017): Faster R-CNN on maps of five sizes, all with deep features."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.detectors.faster_rcnn import TwoStages
from tracklane.training.parts.anchors import k_means_by_level, shapes_of
from tracklane.training.parts.backbones import open_backbone
from tracklane.training.parts.pooling import Pooling
from tracklane.training.parts.roi_head import RoiHead
from tracklane.training.parts.rpn import Rpn, RpnDesign
from tracklane.training.settings import FLIP_ONLY, Count, sgd

_STRIDES = (4, 8, 16, 32)
_RPN_STRIDES = (*_STRIDES, 64)


class FpnDesign(RpnDesign, frozen=True, kw_only=True):
    pyramid_width: Count = 64
    usual_side: Count = 96
    """A region of this size is pooled from P4."""


class Pyramid(nn.Module):
    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(each, width, 1) for each in channels)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in channels)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """From C2-C5 to P2-P5."""
        sums = [lateral(each) for lateral, each in zip(self.lateral, maps, strict=True)]
        for level in reversed(range(len(sums) - 1)):
            sums[level] = sums[level] + functional.interpolate(sums[level + 1], scale_factor=2)
        return [smooth(each) for smooth, each in zip(self.smooth, sums, strict=True)]


class Fpn(TwoStages):
    PAPER_RECIPE = sgd(
        rate=0.02,
        weight_decay=1e-4,
        batch=2,
        passes=8,
        epochs=12,
        drops=(0.75,),
        settle_norms=0,
        augmentation=FLIP_ONLY,
    )
    PAPER_SIZE = Size(800, 1333)

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> FpnDesign:
        return FpnDesign(
            size=size,
            anchors=k_means_by_level(shapes, _RPN_STRIDES, 3),
            rpn_width=64,
            training_proposals=(400, 300),
            proposals=(300, 150),
        )

    @classmethod
    def paper(cls, size: Size, classes: int) -> FpnDesign:
        return FpnDesign(
            backbone="resnet50.a1_in1k",
            size=size,
            anchors=tuple(shapes_of([8 * stride]) for stride in _RPN_STRIDES),
            pyramid_width=256,
            rpn_width=256,
            least_side=1e-3,
            training_proposals=(2000, 2000),
            proposals=(1000, 1000),
            usual_side=224,
            head_width=1024,
            samples=2,
            regions=512,
            scoring=Scoring(0.05, 0.5, 100),
        )

    def __init__(self, design: FpnDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(design.backbone, _STRIDES, pretrained, None)
        self.pyramid = Pyramid(self.backbone.channels, design.pyramid_width)
        self.rpn = Rpn(design, design.pyramid_width, _RPN_STRIDES)
        pooling = Pooling(_STRIDES, design.samples, design.usual_side)
        self.head = RoiHead(design, design.pyramid_width, classes, pooling)

    def maps(self, pictures: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        levels = self.pyramid(self.backbone(pictures))
        return [*levels, functional.max_pool2d(levels[-1], 1, 2)], levels
