"""How a network is trained, and how `--set` changes that or its design."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from tracklane.engines.errors import UserError, suggestion

Count = Annotated[int, Meta(ge=1, le=100_000)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Factor = Annotated[float, Meta(ge=0.25, le=4)]

_WARM_UP = 0.05


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Augmentation(Settings, frozen=True):
    """SSD's steps. The defaults are mild, since a short training cannot learn from wild ones."""

    colour: Literal["none", "mild", "ssd", "harsh"] = "mild"
    zoom_out: Annotated[float, Meta(ge=1, le=4)] = 1.4
    """Half of the pictures are laid on a canvas up to this many times their size."""
    least_crop: Annotated[float, Meta(ge=0.1, le=1)] = 0.7
    """Of each side."""
    crop_overlaps: tuple[Fraction, ...] = (0,)
    """A picture is left whole, or cropped so that some object has one of these IoUs with the crop."""
    flip: Fraction = 0.5
    scales: Annotated[tuple[Factor, ...], Meta(min_length=1)] = (1,)
    """Of the input size. One is drawn every ten steps."""
    pasted: Annotated[int, Meta(ge=0, le=100)] = 0
    """Up to so many objects from a fixed camera's other pictures are added to each."""


FLIP_ONLY = Augmentation(colour="none", zoom_out=1, crop_overlaps=())
MULTI_SCALE = Augmentation(scales=(0.8, 0.9, 1, 1.1))


class Recipe(Settings, frozen=True):
    optimiser: Literal["adamw", "sgd"] = "adamw"
    rate: Annotated[float, Meta(gt=0)] = 1e-3
    backbone_rate: Fraction = 1
    """As a share of `rate`."""
    weight_decay: Fraction = 0.02
    drops: tuple[Fraction, ...] = ()
    """When the rate falls to a tenth, as shares of the training. Without any it falls along a cosine."""
    batch: Count = 4
    """For each process."""
    passes: Count = 1
    """Batches whose gradients make one step."""
    epochs: Count | None = None
    """For when the user gives no length."""
    settle_norms: Fraction = 0.75
    """From this share of the training on, batch norm uses its running statistics, as it will in service."""
    checkpoint_seconds: Annotated[float, Meta(ge=0)] = 60
    augmentation: Augmentation = Augmentation()

    def rate_at(self, progress: float) -> float:
        """`progress` runs from 0 to 1."""
        decay = (1 + math.cos(math.pi * progress)) / 2
        if self.drops:
            decay = 0.1 ** sum(progress >= drop for drop in self.drops)
        return self.rate * decay * min(1, 0.05 + progress / _WARM_UP)


def sgd(**settings: Any) -> Recipe:
    """What the papers have in common."""
    return Recipe(**{"optimiser": "sgd", "weight_decay": 5e-4, "settle_norms": 1, **settings})


Changed = TypeVar("Changed", bound=tuple[Settings, ...])


def changed(settings: Changed, changes: Mapping[str, Any]) -> Changed:
    """`changes` is by a field's name in whichever of `settings` has it, or by `outer.inner`."""
    plain = msgspec.to_builtins(settings)
    places = {name: (fields, name) for fields in plain for name in fields}
    for outer, (fields, _) in list(places.items()):
        if isinstance(inner := fields[outer], dict):
            places |= {f"{outer}.{name}": (inner, name) for name in inner}
    for key, value in changes.items():
        if key not in places:
            hint = suggestion(key, places) or f" It has: {', '.join(places)}."
            raise UserError(f"This family has no setting {key!r}.{hint}")
        fields, name = places[key]
        fields[name] = value
    try:
        pairs = zip(plain, settings, strict=True)
        return tuple(msgspec.convert(new, type(old), strict=False) for new, old in pairs)  # type: ignore[return-value]
    except msgspec.ValidationError as error:
        raise UserError(f"A setting is wrong: {str(error).replace('$.', '')}.") from None
