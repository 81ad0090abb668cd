"""R-CNN (Girshick et al. 2014): a network describes each warped proposal, and SVMs classify that."""

import time
from collections.abc import Iterator, Sequence
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou, roi_align

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import originals
from tracklane.training.parts.anchors import k_means
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.coders import PLAIN, centres_and_sides, corners
from tracklane.training.parts.layers import fully_connected
from tracklane.training.parts.matching import Matcher, sample_regions
from tracklane.training.parts.network import Design, Example, Losses, Network
from tracklane.training.parts.search import Search
from tracklane.training.parts.svm import MinedSvm
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import FLIP_ONLY, Count, Recipe, sgd

_CONTEXT = 16 / 227
"""The share of a warped region, on each side, that lies around the proposal."""
_FEATURE_NORM, _NEGATIVE_IOU, _REGRESSED_IOU = 20, 0.3, 0.6
_MAX_EXAMPLES = 5000
"""For each class, of the SVM's positives and of the regressor's rows."""


class RcnnDesign(Design, frozen=True, kw_only=True):
    search: Search
    warp: Annotated[int, Meta(ge=32, le=512)] = 64
    regions: Count = 32
    """That are fine-tuned on in each picture."""
    ridge: Annotated[float, Meta(gt=0)] = 100


class Rcnn(Network):
    RECIPE = Recipe(batch=2, augmentation=FLIP_ONLY)
    PAPER_RECIPE = sgd(rate=1e-3, batch=1, epochs=14, drops=(0.3, 0.6, 0.9), augmentation=FLIP_ONLY)
    PAPER_SIZE = Size(512, 512)
    FINISHING_SHARE = 0.35
    design: RcnnDesign
    search: Search

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> RcnnDesign:
        return RcnnDesign(
            size=size, search=Search(400, shapes=k_means(shapes, 9)), scoring=Scoring(0.01, 0.3, 300)
        )

    @classmethod
    def paper(cls, size: Size, classes: int) -> RcnnDesign:
        return RcnnDesign(
            backbone=ORIGINAL,
            size=size,
            search=Search(2000, width=500),
            warp=227,
            regions=128,
            ridge=1000,
            scoring=Scoring(0.001, 0.3, 100),
        )

    def __init__(self, design: RcnnDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.search = design.search
        self.backbone = open_backbone(design.backbone, None, pretrained, originals.alexnet)
        pool5 = self.backbone.eval().maps(torch.zeros(1, 3, design.warp, design.warp))[0].numel()
        # Later backbones end in an average where AlexNet has fc6 and fc7.
        self.hidden, fc7 = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), self.backbone.channels[0]
        if design.backbone == ORIGINAL:
            self.hidden, fc7 = fully_connected(pool5, 4096, dropout=0.5), 4096
        self.logits = nn.Linear(fc7, classes + 1)
        self.svms = nn.Linear(fc7, classes).requires_grad_(False)
        self.regressors = nn.Linear(pool5, 4 * classes).requires_grad_(False)
        self.train()

    def describe(self, pictures: Tensor, regions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """pool5 and fc7 of each picture's regions. What lies outside a picture gets the mean colour."""
        widened = [corners(c, sides / (1 - 2 * _CONTEXT)) for c, sides in map(centres_and_sides, regions)]
        warped = roi_align(self.backbone.normalised(pictures), widened, self.design.warp, aligned=True)
        pieces = warped.contiguous(memory_format=torch.channels_last).split(
            len(warped) if self.training else 64
        )
        pool5 = torch.cat([self.backbone.maps(piece)[0] for piece in pieces])
        return pool5.flatten(1), self.hidden(pool5)

    def losses(self, pictures: Tensor, truths: Sequence[Truth]) -> Losses:
        """Fine-tuning. Its classifier is then set aside for the SVMs."""
        sampled = [sample_regions(t.proposals, t, Matcher(0.5, 0.5), self.design.regions) for t in truths]
        _, fc7 = self.describe(pictures, [each.boxes for each in sampled])
        classes = torch.cat([each.classes for each in sampled])
        loss = functional.cross_entropy(self.logits(fc7).float(), classes, reduction="sum")
        return {"class": loss / max(1, len(classes))}

    @torch.no_grad()
    def finish(self, examples: Sequence[Example], seconds: float) -> None:
        """One pass for the SVMs' positives, and one for their negatives and the box regressors."""
        began = time.monotonic()

        def described(share: float, proposals: bool) -> Iterator[tuple[Truth, Tensor, Tensor, Tensor]]:
            for number, (picture, truth) in enumerate(examples):
                if number >= self.classes and time.monotonic() > began + share * seconds:
                    return
                if len(boxes := torch.cat([truth.boxes, truth.proposals]) if proposals else truth.boxes):
                    device = self.svms.weight.device
                    pool5, fc7 = self.describe(picture[None].to(device), [boxes.to(device)])
                    yield truth, boxes, pool5.cpu(), fc7.cpu()

        positives = _ByClass(self.classes)
        for truth, _, _, fc7 in described(0.2, proposals=False):
            positives.add(truth.classes, fc7)
        scale = _scale_of(torch.cat([positives[n] for n in range(self.classes)]))
        svms, rows = [MinedSvm(scale * positives[n]) for n in range(self.classes)], _ByClass(self.classes)
        for truth, boxes, pool5, fc7 in described(0.9, proposals=True):
            overlaps, usable = box_iou(boxes, truth.boxes), ~truth.excuses(boxes)
            for n, svm in enumerate(svms):
                svm.offer(scale * fc7[usable & (overlaps[:, truth.classes == n] < _NEGATIVE_IOU).all(1)])
            if len(truth.boxes):
                best, nearest = overlaps.max(1)
                deltas, near = PLAIN.encode(truth.boxes[nearest], boxes), best > _REGRESSED_IOU
                rows.add(truth.classes[nearest[near]], torch.cat([deltas[near], pool5[near]], 1))
        for n, svm in enumerate(svms):
            svm.refit()
            self.svms.weight[n], self.svms.bias[n] = scale * svm.weight, svm.bias
            weight, bias = fit_regressor(rows[n][:, 4:], rows[n][:, :4], self.design.ridge)
            self.regressors.weight[4 * n : 4 * n + 4], self.regressors.bias[4 * n : 4 * n + 4] = weight, bias

    def detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        proposals, real = self.search.in_batch(pictures)
        pool5, fc7 = (each.unflatten(0, real.shape) for each in self.describe(pictures, list(proposals)))
        boxes = PLAIN.decode(self.regressors(pool5).float().unflatten(2, (-1, 4)), proposals[:, :, None])
        # The margins at -1 and 1 become scores of 0.12 and 0.88.
        return boxes, (2 * self.svms(fc7).float()).sigmoid() * real[..., None]


def fit_regressor(pool5: Tensor, deltas: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Weight and bias. The authors also whiten the deltas, which under one penalty changes nothing."""
    from sklearn.linear_model import Ridge

    scale = _scale_of(pool5)
    ridge = Ridge(penalty).fit((scale * pool5).numpy(), deltas.numpy())
    return scale * torch.tensor(ridge.coef_), torch.tensor(ridge.intercept_)


def _scale_of(features: Tensor) -> float:
    return _FEATURE_NORM / max(float(features.norm(dim=1).mean()), 1e-6)


class _ByClass:
    def __init__(self, classes: int) -> None:
        self._rows: list[list[Tensor]] = [[] for _ in range(classes)]

    def add(self, classes: Tensor, rows: Tensor) -> None:
        for number, row in zip(classes.tolist(), rows, strict=True):
            if len(self._rows[number]) < _MAX_EXAMPLES:
                self._rows[number].append(row.clone())

    def __getitem__(self, number: int) -> Tensor:
        return torch.stack(self._rows[number])
