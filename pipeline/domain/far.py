"""What a decoder remembers of a camera's far objects. Boxes are corners, as fractions of the picture."""

from msgspec import Struct

from tracklane.engines.manifest import Box


class Spot(Struct, frozen=True, array_like=True):
    """A place where a far object was seen travelling, and where it may still be."""

    box: Box
    object_height: float
    trust: float = 0.0
    """For how many more seconds any change beside it is taken for the same object."""
    on_trial: bool = False
    """True if the object is not yet known to travel."""
    idle: float = 0.0
    """The seconds since the object was seen moving."""
    restless: float = 0.0
    """For how many seconds the place has lately changed with nothing travelling through it."""
    in_background: bool = False
    """True if the background was taken with the object in it."""


class FarState(Struct, frozen=True):
    """The state of a `CropPlanner`, without its pictures."""

    crops: tuple[Box, ...] = ()
    spots: tuple[Spot, ...] = ()
    trials_used: float = 0.0
    """How many trials have lately come to nothing."""
    restless_cells: tuple[int, ...] = ()
    """The places that keep changing with nothing travelling, as `RestlessMap` gives them."""
