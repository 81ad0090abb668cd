"""Which candidate boxes are taught which object, and which are taught background."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from tracklane.training.parts.truth import Truth

NEGATIVE, IGNORED = -1, -2
"""A match is one of these, or an object's index."""


class Matcher(NamedTuple):
    high: float
    """From this IoU on, a candidate is positive."""
    low: float
    """Below it, negative."""
    force: Literal["none", "ties", "bipartite"] = "none"
    """How an object gets a candidate when none reaches `high`."""
    floor: float = 0
    """Below it, a candidate is too easy a negative, and is ignored."""

    def __call__(self, candidates: Tensor, truth: Truth) -> Tensor:
        matches = self.by_overlap(box_iou(truth.boxes, candidates))
        return matches.masked_fill((matches == NEGATIVE) & truth.excuses(candidates), IGNORED)

    def by_overlap(self, overlaps: Tensor) -> Tensor:
        """From (objects, candidates) to each candidate's match."""
        if not overlaps.numel():
            return torch.full(overlaps.shape[1:], NEGATIVE, device=overlaps.device)
        best, nearest = overlaps.max(0)
        matches = nearest.masked_fill(best < self.high, IGNORED)
        matches[(self.floor <= best) & (best < self.low)] = NEGATIVE
        if self.force == "ties":
            tied = ((overlaps == overlaps.amax(1, keepdim=True)) & (overlaps > 0)).any(0)
            matches[tied] = nearest[tied]
        elif self.force == "bipartite":
            _pair_off(overlaps.clone(), matches)
        return matches


def _pair_off(overlaps: Tensor, matches: Tensor) -> None:
    """Fixes the best remaining pair again and again. Pairs that prefer each other can be fixed together."""
    objects = torch.arange(len(overlaps), device=overlaps.device)
    while overlaps.any():
        best, wanted = overlaps.max(1)
        mutual = (best > 0) & (overlaps[:, wanted].argmax(0) == objects)
        matches[wanted[mutual]] = objects[mutual]
        overlaps[mutual] = overlaps[:, wanted[mutual]] = 0


def sample(matches: Tensor, count: int, positive_share: float) -> tuple[Tensor, Tensor]:
    """The indices of random positives, and of as many negatives as then make `count`."""

    def draw(among: Tensor, most: int) -> Tensor:
        indices = among.nonzero()[:, 0]
        return indices[torch.randperm(len(indices), device=indices.device)[:most]]

    positives = draw(matches >= 0, int(count * positive_share))
    return positives, draw(matches == NEGATIVE, count - len(positives))


class Regions(NamedTuple):
    boxes: Tensor
    """The positives first."""
    classes: Tensor
    """0 is background."""
    objects: Tensor
    """The box that each positive is to become."""


def sample_regions(proposals: Tensor, truth: Truth, matcher: Matcher, count: int) -> Regions:
    """A quarter positives at most. The objects are proposals too, so that each has one."""
    candidates = torch.cat([proposals, truth.boxes])
    matches = matcher(candidates, truth)
    positives, negatives = sample(matches, count, 0.25)
    classes = torch.cat([truth.classes[matches[positives]] + 1, torch.zeros_like(negatives)])
    return Regions(candidates[torch.cat([positives, negatives])], classes, truth.boxes[matches[positives]])
