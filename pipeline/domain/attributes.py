"""The settings that ask for more than a box: a camera's `attributes` and its `search`."""

from typing import Annotated, Literal, NamedTuple, cast

from msgspec import Meta, Struct

MAX_ATTRIBUTES = 16
"""The most attributes that one camera may have."""
MAX_NAME_LENGTH = 64
MAX_VALUE_LENGTH = 200
ENTRY_POINTS = "tracklane.attributes"
"""The group in which a package registers its attribute functions."""

Kind = Literal["classifier", "embedder", "function"]

_Name = Annotated[str, Meta(min_length=1, max_length=4096)]


class SecondStage(NamedTuple):
    """A model or a function that is shown crops."""

    kind: Kind
    source: str

    @property
    def served_name(self) -> str:
        """The name under which inference workers serve it. One source may serve as several kinds."""
        return f"{self.kind}:{self.source}"

    @classmethod
    def named(cls, served_name: str) -> "SecondStage":
        kind, _, source = served_name.partition(":")
        return cls(cast(Kind, kind), source)


class AttributeSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one attribute is worked out from a track's crops. It has either a `model` or a `function`."""

    model: _Name | None = None
    """A classifier: a name, or an absolute path."""
    function: _Name | None = None
    """A Python function: `module:name`, `/path/file.py:name`, or the name of an entry point."""
    classes: tuple[str, ...] = ()
    """The labels of the tracks that get it. Empty for all."""

    @property
    def second_stage(self) -> SecondStage:
        return (
            SecondStage("classifier", self.model)
            if self.model
            else SecondStage("function", self.function or "")
        )


class SearchSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How tracks' appearances are stored, so that `tracklane find` can rank them."""

    model: _Name | None = None
    """An embedder. Without one, an appearance is made of colours alone."""
    classes: tuple[str, ...] = ()
    """The labels of the tracks that are stored. Empty for all."""

    @property
    def second_stage(self) -> SecondStage | None:
        return SecondStage("embedder", self.model) if self.model else None
