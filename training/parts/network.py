"""The interface that every family of detectors implements, and the settings that all of them have."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from tracklane.engines.manifest import MAX_SIDE, Scoring, Size
from tracklane.training.parts.backbones import DEFAULT_BACKBONE, ORIGINAL
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.selection import top_candidates
from tracklane.training.parts.selective_search import SelectiveSearch
from tracklane.training.parts.trainable import Losses, Trainable
from tracklane.training.settings import Recipe, Settings


class Design(Settings, frozen=True, kw_only=True):
    """A network's architecture: all that it takes, besides the number of classes, to build it again.

    network.json, checkpoints and `--set` all know its fields by their stored names, which must not change.
    """

    backbone: str = DEFAULT_BACKBONE
    """The name of one of timm's models, or `original`."""
    size: Size
    """The input size. Images are stretched to it, or scaled to fit it whichever way round they lie."""
    scoring: Scoring = Scoring(min_score=0.005, nms_iou=0.5, max_detections=300)
    """The score threshold, NMS threshold and number of detections with which AP is measured."""


class GridDesign(Design, frozen=True, kw_only=True):
    """The architecture of a detector that predicts on a single grid."""

    stride: Literal[16, 32] = 32
    """The stride of the backbone's last feature map."""

    def __post_init__(self) -> None:
        if self.backbone == ORIGINAL and self.stride != 32:
            raise ValueError("the original backbone ends at stride 32")


class Example(NamedTuple):
    """One training image with its ground truth."""

    picture: Tensor
    """uint8 RGB, (height, width, 3)."""
    truth: GroundTruth


class Network(Trainable):
    """The base class of the trainable detectors. They take uint8 RGB images, (batch, height, width, 3)."""

    FIT: ClassVar[Literal["letterbox", "stretch"]] = "letterbox"
    """How an image is brought to the input size."""
    OBJECT_PIXELS: ClassVar[int] = 19
    """The size, in input pixels, that objects of the smaller classes should have at the default input
    size."""
    MIN_DEFAULT_SIDE: ClassVar[int] = 320
    """The default input's longer side has at least this many pixels."""
    RECIPE: ClassVar[Recipe] = Recipe()
    """The default training settings."""
    PAPER_RECIPE: ClassVar[Recipe]
    """The training settings of `--paper`."""
    PAPER_SIZE: ClassVar[Size]
    """The input size of `--paper`."""

    design: Design
    recordable = False
    """Whether a forward pass can be recorded as a CUDA graph."""
    search: SelectiveSearch | None = None
    """The source of proposals, if they come from outside the network. Such a detector cannot be exported."""
    proposes = False
    """Whether the network computes boxes between its layers, as an RPN does."""
    max_side = MAX_SIDE
    """The longest input side, in pixels, that the exported graph can take."""

    def __init__(self, design: Design, classes: int, pretrained: bool = False) -> None:
        """Builds the network for this number of classes. `pretrained` downloads the backbone's weights."""
        super().__init__()
        self.design = design
        self.classes = classes

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> Design:
        """Returns the default design for objects of these (N, 2) widths and heights, in input pixels.

        A stored design is decoded as the return type that the subclass declares here.
        """
        raise NotImplementedError

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> Design:
        """Returns the published design. Raises ValueError if there is none for this size."""
        raise NotImplementedError

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        """Returns the training losses of a batch, given each image's ground truth."""
        raise NotImplementedError

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns boxes, (batch, N, 4) or (batch, N, K, 4), and their (batch, N, K) scores, before NMS."""
        raise NotImplementedError

    def fit_after_training(self, examples: Sequence[Example], seconds: float) -> None:
        """Fits whatever is learned after gradient descent, in about this time. Most families have nothing.

        The first K examples must show every class between them.
        """

    def forward(self, images: Tensor, truths: Sequence[GroundTruth] | None = None) -> Losses | Tensor:
        """Returns the losses, or without `truths` a bundle's output, as `top_candidates` describes it."""
        if truths is None:
            return top_candidates(*self.detect(images))
        return self.losses(images, truths)


def sum_losses(by_image: Iterable[Losses], divisor: float) -> Losses:
    """Adds up each named loss over a batch's images, and divides it by `divisor`."""
    losses = list(by_image)
    return {name: torch.stack([image[name] for image in losses]).sum() / divisor for name in losses[0]}
