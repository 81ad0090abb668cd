"""What the trainer needs of any network, be it a detector, a classifier or an embedder."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from tracklane.training.settings import Settings

Losses = dict[str, Tensor]
"""Scalar losses by name. Training minimises their sum."""


class ClassRows(NamedTuple):
    """Where each class lies among a layer's outputs.

    The outputs are one or more groups, such as one for each anchor. A group has `before` slots that belong to
    no class, a slot for each class, and `after` more. Each slot is `width` outputs.
    """

    before: int = 0
    after: int = 0
    width: int = 1


class Trainable(nn.Module):
    """A network that returns its `Losses` when it is called with a batch's pictures and truths."""

    POST_FIT_FRACTION: ClassVar[float] = 0
    """The fraction of the training time that is set aside for what is fitted after gradient descent."""
    MAX_GRADIENT_NORM: ClassVar[float] = 35
    MAX_GPU_BATCH: ClassVar[int] = 16
    """The largest batch that is chosen for a GPU, however much room it has."""

    design: Settings
    """The architecture, which checkpoints store beside the recipe."""

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        """Returns the layers whose size depends on the number of classes."""
        return {}

    def in_backbone(self, parameter_name: str) -> bool:
        """Returns whether a parameter learns at the backbone's rate."""
        return parameter_name.startswith("backbone.")
