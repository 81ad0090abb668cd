"""The hyperparameters of a training, and how `--set` changes them or a network's design.

Users and checkpoints know a setting by its stored name, which is the field's own unless `field` gives one.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from tracklane.engines.errors import UserError, suggestion

Count = Annotated[int, Meta(ge=1, le=100_000)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Factor = Annotated[float, Meta(ge=0.25, le=4)]

_WARM_UP = 0.05
"""The fraction of a training during which the learning rate rises."""


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every group of values that `--set` can change."""


class Augmentation(Settings, frozen=True):
    """The random changes to training pictures, after SSD's.

    The defaults are mild, since a short training cannot learn from wild ones.
    """

    colour: Literal["none", "mild", "ssd", "harsh"] = "mild"
    zoom_out: Annotated[float, Meta(ge=1, le=4)] = 1.4
    """Half of the pictures are laid on a canvas up to this many times their size."""
    min_crop: Annotated[float, Meta(ge=0.1, le=1)] = field(name="least_crop", default=0.7)
    """The smallest fraction of each side that a crop keeps."""
    crop_overlaps: tuple[Fraction, ...] = (0,)
    """A picture is left whole, or cropped so that some object has one of these IoUs with the crop."""
    flip: Fraction = 0.5
    """The chance that a picture is mirrored."""
    scales: Annotated[tuple[Factor, ...], Meta(min_length=1)] = (1,)
    """Factors of the input size, for multi-scale training. One is drawn every ten steps."""
    max_pasted: Annotated[int, Meta(ge=0, le=100)] = field(name="pasted", default=0)
    """The most objects that are pasted into a picture from a fixed camera's other pictures."""


FLIP_ONLY = Augmentation(colour="none", zoom_out=1, crop_overlaps=())
MULTI_SCALE = Augmentation(scales=(0.8, 0.9, 1, 1.1))


class Recipe(Settings, frozen=True):
    """How a network is trained: its optimiser, schedule, batches and augmentation."""

    optimiser: Literal["adamw", "sgd"] = "adamw"
    lr: Annotated[float, Meta(gt=0)] = field(name="rate", default=1e-3)
    """The learning rate after the warm-up."""
    backbone_lr_factor: Fraction = field(name="backbone_rate", default=1)
    """The backbone's learning rate, as a fraction of the other layers'."""
    weight_decay: Fraction = 0.02
    lr_drops: tuple[Fraction, ...] = field(name="drops", default=())
    """The fractions of the training at which the learning rate falls tenfold. Without any, it is a cosine."""
    batch: Count = 4
    """The pictures in one forward pass of one process."""
    accumulation_steps: Count = field(name="passes", default=1)
    """The batches whose gradients are averaged for one optimiser step."""
    epochs: Count | None = None
    """The length of the training, if the user gives none."""
    freeze_norms_at: Fraction = field(name="settle_norms", default=0.75)
    """The fraction of the training after which batch norm uses its running statistics, as in service."""
    checkpoint_seconds: Annotated[float, Meta(ge=0)] = 60
    """The time between checkpoints."""
    augmentation: Augmentation = Augmentation()

    def lr_at(self, progress: float) -> float:
        """Returns the learning rate at a point of the training, which runs from 0 to 1."""
        if self.lr_drops:
            decay = 0.1 ** len([drop for drop in self.lr_drops if progress >= drop])
        else:
            decay = (1 + math.cos(math.pi * progress)) / 2
        warm_up = min(1, 0.05 + progress / _WARM_UP)
        return self.lr * decay * warm_up


def sgd(**settings: Any) -> Recipe:
    """Returns a recipe with what the papers share, SGD and its weight decay, and with these settings."""
    return Recipe(**{"optimiser": "sgd", "weight_decay": 5e-4, "freeze_norms_at": 1, **settings})


Groups = TypeVar("Groups", bound=tuple[Settings, ...])


def apply_changes(groups: Groups, changes: Mapping[str, Any]) -> Groups:
    """Returns copies of groups of settings with some values changed. Refuses a wrong name or value.

    A key of `changes` is the stored name of a field in any of the groups, or `outer.inner` for a nested one.
    """
    plain_groups = msgspec.to_builtins(groups)
    # For each key, the dictionary that holds its value, and its name there.
    slots = {name: (fields, name) for fields in plain_groups for name in fields}
    for outer, (fields, _) in list(slots.items()):
        if isinstance(inner := fields[outer], dict):
            slots |= {f"{outer}.{name}": (inner, name) for name in inner}
    for key, value in changes.items():
        if key not in slots:
            hint = suggestion(key, slots) or f" It has: {', '.join(slots)}."
            raise UserError(f"This family has no setting {key!r}.{hint}")
        fields, name = slots[key]
        fields[name] = value
    try:
        pairs = zip(plain_groups, groups, strict=True)
        return tuple(msgspec.convert(new, type(old), strict=False) for new, old in pairs)  # type: ignore[return-value]
    except msgspec.ValidationError as error:
        raise UserError(f"A setting is wrong: {str(error).replace('$.', '')}.") from None
