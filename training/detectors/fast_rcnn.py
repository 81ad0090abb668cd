"""Fast R-CNN (Girshick 2015)."""

from collections.abc import Sequence

from torch import Tensor, nn

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import paper_backbones
from tracklane.training.parts.anchors import k_means
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.network import Network
from tracklane.training.parts.roi_head import RoiHead, RoiHeadDesign
from tracklane.training.parts.roi_pooling import RoiPooler
from tracklane.training.parts.selective_search import SelectiveSearch
from tracklane.training.parts.trainable import ClassRows, Losses
from tracklane.training.settings import FLIP_ONLY, Augmentation, Recipe, sgd

_STRIDES = (16,)


class FastRcnnDesign(RoiHeadDesign, frozen=True, kw_only=True):
    """The architecture of a Fast R-CNN."""

    search: SelectiveSearch


class FastRcnn(Network):
    """A detector that runs its backbone once, and pools each region from selective search from its map."""

    RECIPE = Recipe(batch=2, augmentation=Augmentation(crop_overlaps=(), scales=(0.9, 1, 1.1, 1.2)))
    PAPER_RECIPE = sgd(lr=1e-3, batch=2, epochs=16, lr_drops=(0.75,), augmentation=FLIP_ONLY)
    PAPER_SIZE = Size(600, 1000)
    search: SelectiveSearch

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> FastRcnnDesign:
        return FastRcnnDesign(
            size=size,
            search=SelectiveSearch(max_proposals=1000, shapes=k_means(shapes, 9)),
            scoring=Scoring(min_score=0.005, nms_iou=0.4, max_detections=300),
        )

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> FastRcnnDesign:
        return FastRcnnDesign(
            backbone=ORIGINAL,
            size=size,
            search=SelectiveSearch(max_proposals=2000, width=500),
            head_width=4096,
            dropout=0.5,
            samples=0,
            regions=64,
            min_background_iou=0.1,
            scoring=Scoring(min_score=0.05, nms_iou=0.3, max_detections=100),
        )

    def __init__(self, design: FastRcnnDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.search = design.search
        self.backbone = open_backbone(design.backbone, _STRIDES, pretrained, paper_backbones.vgg16)
        self.head = RoiHead(design, self.backbone.channels[0], classes, RoiPooler(_STRIDES, design.samples))

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        return self.head.class_layers()

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        return self.head.losses(self.backbone(images), [truth.proposals for truth in truths], truths)

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.backbone(images)
        proposals, valid = self.search.propose(images)
        return self.head.detect(maps, proposals, valid)
