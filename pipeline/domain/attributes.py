"""The settings that ask for more than a box: a camera's `attributes` and its `search`."""

from typing import Annotated

from msgspec import Meta, Struct

MAX_ATTRIBUTES = 16
"""The most attributes that one camera may have."""
MAX_VALUE_LENGTH = 200
FUNCTION_PREFIX = "function:"
"""Begins the name under which inference workers serve a user's function, as they do a model."""

_Name = Annotated[str, Meta(min_length=1, max_length=4096)]


class AttributeSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one attribute is worked out from a track's crops. It has either a `model` or a `function`."""

    model: _Name | None = None
    """A classifier: a name, or an absolute path."""
    function: _Name | None = None
    """A Python function: `module:name`, `/path/file.py:name`, or the name of an entry point."""
    classes: tuple[str, ...] = ()
    """The labels of the tracks that get it. Empty for all."""

    @property
    def served_name(self) -> str:
        """The name under which inference workers serve what answers it."""
        return self.model or f"{FUNCTION_PREFIX}{self.function}"


class SearchSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How tracks' appearances are stored, so that `tracklane find` can rank them."""

    model: _Name | None = None
    """An embedder. Without one, an appearance is made of colours alone."""
    classes: tuple[str, ...] = ()
    """The labels of the tracks that are stored. Empty for all."""
