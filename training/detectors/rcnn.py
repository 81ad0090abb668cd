"""R-CNN (Girshick et al. 2014)."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta
from sklearn.linear_model import Ridge
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou, roi_align

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import paper_backbones
from tracklane.training.parts.anchors import k_means
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.coders import UNWEIGHTED_CODER, centres_and_sides, corners
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.layers import fully_connected
from tracklane.training.parts.matching import Matcher, sample_regions
from tracklane.training.parts.network import Design, Example, Network
from tracklane.training.parts.selective_search import SelectiveSearch
from tracklane.training.parts.svm import HardNegativeSvm
from tracklane.training.parts.trainable import ClassRows, Losses
from tracklane.training.settings import FLIP_ONLY, Count, Recipe, sgd

_CONTEXT = 16 / 227
"""The fraction of a warped region, on each side, that shows the proposal's surroundings."""
_INFERENCE_BATCH = 64
"""The number of warped regions that go through the backbone at once, outside training."""
_FINE_TUNING_MATCHER = Matcher(positive_iou=0.5, negative_iou=0.5)
_FEATURE_NORM = 20
"""Features are scaled to this mean L2 norm for the SVMs and regressors, as in the authors' code."""
_SVM_NEGATIVE_IOU = 0.3
"""A region is a negative for a class if it overlaps all of that class's objects by less than this."""
_REGRESSION_IOU = 0.6
"""A region trains a box regressor if it overlaps an object by more than this."""
_MAX_ROWS_PER_CLASS = 5000
"""The limit on an SVM's positives, and on the regions that a box regressor is fitted to."""
_POSITIVES_DEADLINE, _MINING_DEADLINE = 0.2, 0.9
"""When the two passes of `Rcnn.fit_after_training` stop, as fractions of its time budget."""


class RcnnDesign(Design, frozen=True, kw_only=True):
    """The architecture of an R-CNN."""

    search: SelectiveSearch
    warp: Annotated[int, Meta(ge=32, le=512)] = 64
    """The side, in pixels, of the square to which each proposal is warped."""
    regions: Count = 32
    """The number of proposals in each image that the backbone is fine-tuned on."""
    ridge: Annotated[float, Meta(gt=0)] = 100
    """The L2 penalty of the box regressors."""


class _RegionFeatures(NamedTuple):
    """The features of R regions of one image, on the CPU."""

    truth: GroundTruth
    boxes: Tensor
    """(R, 4) regions."""
    pool5: Tensor
    """(R, features) input of the box regressors."""
    fc7: Tensor
    """(R, features) input of the SVMs."""


class Rcnn(Network):
    """A detector that warps each region from selective search to a square, and runs its backbone on that.

    For each class, an SVM scores the region's features, and a linear regressor refines its box.
    """

    RECIPE = Recipe(batch=2, augmentation=FLIP_ONLY)
    PAPER_RECIPE = sgd(lr=1e-3, batch=1, epochs=14, lr_drops=(0.3, 0.6, 0.9), augmentation=FLIP_ONLY)
    PAPER_SIZE = Size(512, 512)
    POST_FIT_FRACTION = 0.35
    design: RcnnDesign
    search: SelectiveSearch

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> RcnnDesign:
        return RcnnDesign(
            size=size,
            search=SelectiveSearch(max_proposals=400, shapes=k_means(shapes, 9)),
            scoring=Scoring(min_score=0.01, nms_iou=0.3, max_detections=300),
        )

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> RcnnDesign:
        return RcnnDesign(
            backbone=ORIGINAL,
            size=size,
            search=SelectiveSearch(max_proposals=2000, width=500),
            warp=227,
            regions=128,
            ridge=1000,
            scoring=Scoring(min_score=0.001, nms_iou=0.3, max_detections=100),
        )

    def __init__(self, design: RcnnDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.search = design.search
        self.backbone = open_backbone(design.backbone, None, pretrained, paper_backbones.alexnet)
        blank = torch.zeros(1, 3, design.warp, design.warp)
        pool5_width = self.backbone.eval().feature_maps(blank)[0].numel()
        if design.backbone == ORIGINAL:
            fc7_width = 4096
            self.hidden = fully_connected(pool5_width, fc7_width, dropout=0.5)
        else:
            # Later backbones end in an average where AlexNet has fc6 and fc7.
            fc7_width = self.backbone.channels[0]
            self.hidden = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.logits = nn.Linear(fc7_width, classes + 1)
        self.svms = nn.Linear(fc7_width, classes).requires_grad_(False)
        self.regressors = nn.Linear(pool5_width, 4 * classes).requires_grad_(False)
        self.train()

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        return {self.logits: ClassRows(before=1), self.svms: ClassRows(), self.regressors: ClassRows(width=4)}

    def extract_features(self, images: Tensor, regions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the pool5 and fc7 features, both (all regions, features), of each image's (R, 4) regions.

        What lies outside an image gets the mean colour.
        """
        with_context = [
            corners(centres, sides / (1 - 2 * _CONTEXT)) for centres, sides in map(centres_and_sides, regions)
        ]
        warped = roi_align(self.backbone.normalise(images), with_context, self.design.warp, aligned=True)
        warped = warped.contiguous(memory_format=torch.channels_last)
        batches = warped.split(len(warped) if self.training else _INFERENCE_BATCH)
        pool5 = torch.cat([self.backbone.feature_maps(batch)[0] for batch in batches])
        return pool5.flatten(1), self.hidden(pool5)

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        """Returns the loss that fine-tunes the backbone, through a softmax that the SVMs later replace."""
        sampled = [
            sample_regions(truth.proposals, truth, _FINE_TUNING_MATCHER, self.design.regions)
            for truth in truths
        ]
        _, fc7 = self.extract_features(images, [regions.boxes for regions in sampled])
        classes = torch.cat([regions.classes for regions in sampled])
        loss = functional.cross_entropy(self.logits(fc7).float(), classes, reduction="sum")
        return {"class": loss / max(1, len(classes))}

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        proposals, valid = self.search.propose(images)
        pool5, fc7 = self.extract_features(images, list(proposals))
        deltas = self.regressors(pool5.unflatten(0, valid.shape)).float().unflatten(2, (-1, 4))
        # The SVMs' margins at -1 and 1 become scores of 0.12 and 0.88.
        scores = (2 * self.svms(fc7.unflatten(0, valid.shape)).float()).sigmoid()
        return UNWEIGHTED_CODER.decode(deltas, proposals[:, :, None]), scores * valid[..., None]

    @torch.no_grad()
    def fit_after_training(self, examples: Sequence[Example], seconds: float) -> None:
        """Fits the SVMs and the box regressors to the fine-tuned features.

        One pass over the examples collects the SVMs' positives. A second mines their negatives, and collects
        the regions for the regressors.
        """
        began = time.monotonic()
        positives = _RowsByClass(self.classes)
        for regions in self._features_until(began + _POSITIVES_DEADLINE * seconds, examples, proposals=False):
            positives.add(regions.truth.classes, regions.fc7)
        scale = _feature_scale(torch.cat([positives[n] for n in range(self.classes)]))
        svms = [HardNegativeSvm(scale * positives[n]) for n in range(self.classes)]

        regression_rows = _RowsByClass(self.classes)  # Four target deltas, then pool5.
        deadline = began + _MINING_DEADLINE * seconds
        for truth, boxes, pool5, fc7 in self._features_until(deadline, examples, proposals=True):
            ious = box_iou(boxes, truth.boxes)
            usable = ~truth.in_ignored_region(boxes)
            for n, svm in enumerate(svms):
                negative = usable & (ious[:, truth.classes == n] < _SVM_NEGATIVE_IOU).all(1)
                svm.mine(scale * fc7[negative])
            if len(truth.boxes):
                best_iou, matched = ious.max(1)
                near = best_iou > _REGRESSION_IOU
                deltas = UNWEIGHTED_CODER.encode(truth.boxes[matched], boxes)
                regression_rows.add(truth.classes[matched[near]], torch.cat([deltas[near], pool5[near]], 1))

        for n, svm in enumerate(svms):
            svm.fit()
            self.svms.weight[n] = scale * svm.weight
            self.svms.bias[n] = svm.bias
            deltas, pool5 = regression_rows[n].tensor_split([4], 1)
            weight, bias = fit_regressor(pool5, deltas, self.design.ridge)
            self.regressors.weight[4 * n : 4 * n + 4] = weight
            self.regressors.bias[4 * n : 4 * n + 4] = bias

    def _features_until(
        self, deadline: float, examples: Iterable[Example], proposals: bool
    ) -> Iterator[_RegionFeatures]:
        """Yields the pool5 and fc7 features of each example's regions, until time runs out.

        The regions are the ground-truth boxes, followed by the selective-search proposals if `proposals` is
        set. `deadline` is a `time.monotonic` value. It does not apply to the first K examples, which between
        them show every class.
        """
        device = self.svms.weight.device
        for index, (image, truth) in enumerate(examples):
            if index >= self.classes and time.monotonic() > deadline:
                return
            boxes = torch.cat([truth.boxes, truth.proposals]) if proposals else truth.boxes
            if len(boxes):
                pool5, fc7 = self.extract_features(image[None].to(device), [boxes.to(device)])
                yield _RegionFeatures(truth, boxes, pool5.cpu(), fc7.cpu())


def fit_regressor(pool5: Tensor, deltas: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Fits a ridge regression from (N, features) to (N, 4) deltas. Returns its (4, features) weight and bias.

    The authors also whiten the deltas, which changes nothing while all four have one penalty.
    """
    scale = _feature_scale(pool5)
    ridge = Ridge(penalty).fit((scale * pool5).numpy(), deltas.numpy())
    return scale * torch.tensor(ridge.coef_), torch.tensor(ridge.intercept_)


def _feature_scale(features: Tensor) -> float:
    """Returns the factor that brings the mean norm of (N, features) to `_FEATURE_NORM`."""
    return _FEATURE_NORM / max(float(features.norm(dim=1).mean()), 1e-6)


class _RowsByClass:
    """Collects the first rows of each class, up to a limit. Indexing by class stacks them into a matrix."""

    def __init__(self, num_classes: int) -> None:
        self._rows: list[list[Tensor]] = [[] for _ in range(num_classes)]

    def add(self, classes: Tensor, rows: Tensor) -> None:
        for class_id, row in zip(classes.tolist(), rows, strict=True):
            if len(self._rows[class_id]) < _MAX_ROWS_PER_CLASS:
                self._rows[class_id].append(row.clone())  # A view would keep all of `rows` in memory.

    def __getitem__(self, class_id: int) -> Tensor:
        return torch.stack(self._rows[class_id])
