"""What each family of detectors provides."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from tracklane.engines.manifest import MAX_SIDE, Scoring, Size
from tracklane.training.parts.backbones import DEFAULT_BACKBONE, ORIGINAL
from tracklane.training.parts.search import Search
from tracklane.training.parts.selection import candidates
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import Recipe, Settings

Losses = dict[str, Tensor]
"""By name. Training minimises their sum."""


class Design(Settings, frozen=True, kw_only=True):
    """All that it takes, besides the number of classes, to build a network again."""

    backbone: str = DEFAULT_BACKBONE
    size: Size
    """A stretched picture's. A letterboxed one is scaled to fit this size, whichever way round it lies."""
    scoring: Scoring = Scoring(least=0.005, overlap=0.5, most=300)


class GridDesign(Design, frozen=True, kw_only=True):
    """Of a detector with one grid."""

    stride: Literal[16, 32] = 32
    """Of the backbone's last map."""

    def __post_init__(self) -> None:
        if self.backbone == ORIGINAL and self.stride != 32:
            raise ValueError("the original backbone ends at stride 32")


class Example(NamedTuple):
    picture: Tensor
    """(height, width, 3)."""
    truth: Truth


class Network(nn.Module):
    """Pictures are uint8 RGB, (batch, height, width, 3)."""

    FIT: ClassVar[Literal["letterbox", "stretch"]] = "letterbox"
    OBJECT_PIXELS: ClassVar[int] = 19
    """The default input is large enough to show the small classes at about this size."""
    MIN_DEFAULT_SIDE: ClassVar[int] = 320
    RECIPE: ClassVar[Recipe] = Recipe()
    PAPER_RECIPE: ClassVar[Recipe]
    PAPER_SIZE: ClassVar[Size]
    FINISHING_SHARE: ClassVar[float] = 0
    """Of the training time, for `finish`."""

    recordable = False
    search: Search | None = None
    """Where proposals come from outside the network. Such a detector cannot be exported."""
    proposes = False
    """It computes boxes between its layers."""
    most_side = MAX_SIDE

    def __init__(self, design: Design, classes: int, pretrained: bool = False) -> None:
        super().__init__()
        self.design, self.classes = design, classes

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> Design:
        """The default design, for objects of these (N, 2) widths and heights in the input."""
        raise NotImplementedError

    @classmethod
    def paper(cls, size: Size, classes: int) -> Design:
        raise NotImplementedError

    def losses(self, pictures: Tensor, truths: Sequence[Truth]) -> Losses:
        raise NotImplementedError

    def detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes and scores as `selection.candidates` takes them."""
        raise NotImplementedError

    def finish(self, examples: Sequence[Example], seconds: float) -> None:
        """Whatever is learned after gradient descent. The first `classes` examples show every class."""

    def forward(self, pictures: Tensor, truths: Sequence[Truth] | None = None) -> Losses | Tensor:
        """The losses, or without `truths` what a bundle's graph returns."""
        return candidates(*self.detect(pictures)) if truths is None else self.losses(pictures, truths)


def summed(by_picture: Iterable[Losses], divisor: float) -> Losses:
    losses = list(by_picture)
    return {name: torch.stack([each[name] for each in losses]).sum() / divisor for name in losses[0]}
