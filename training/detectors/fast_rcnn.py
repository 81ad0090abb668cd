"""Fast R-CNN (Girshick 2015): the network sees the picture once, and each proposal is pooled from its map."""

from collections.abc import Sequence

from torch import Tensor

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import originals
from tracklane.training.parts.anchors import k_means
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.network import Losses, Network
from tracklane.training.parts.pooling import Pooling
from tracklane.training.parts.roi_head import HeadDesign, RoiHead
from tracklane.training.parts.search import Search
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import FLIP_ONLY, Augmentation, Recipe, sgd

_STRIDES = (16,)


class FastRcnnDesign(HeadDesign, frozen=True, kw_only=True):
    search: Search


class FastRcnn(Network):
    RECIPE = Recipe(batch=2, augmentation=Augmentation(crop_overlaps=(), scales=(0.9, 1, 1.1, 1.2)))
    PAPER_RECIPE = sgd(rate=1e-3, batch=2, epochs=16, drops=(0.75,), augmentation=FLIP_ONLY)
    PAPER_SIZE = Size(600, 1000)
    search: Search

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> FastRcnnDesign:
        search = Search(1000, shapes=k_means(shapes, 9))
        return FastRcnnDesign(size=size, search=search, scoring=Scoring(0.005, 0.4, 300))

    @classmethod
    def paper(cls, size: Size, classes: int) -> FastRcnnDesign:
        return FastRcnnDesign(
            backbone=ORIGINAL,
            size=size,
            search=Search(2000, width=500),
            head_width=4096,
            dropout=0.5,
            samples=0,
            regions=64,
            least_background_iou=0.1,
            scoring=Scoring(0.05, 0.3, 100),
        )

    def __init__(self, design: FastRcnnDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.search = design.search
        self.backbone = open_backbone(design.backbone, _STRIDES, pretrained, originals.vgg16)
        self.head = RoiHead(design, self.backbone.channels[0], classes, Pooling(_STRIDES, design.samples))

    def losses(self, pictures: Tensor, truths: Sequence[Truth]) -> Losses:
        return self.head.losses(self.backbone(pictures), [truth.proposals for truth in truths], truths)

    def detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.detect(self.backbone(pictures), *self.search.in_batch(pictures))
