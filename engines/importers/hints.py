"""What the user says about a model whose file does not."""

from msgspec import Struct

from engines.manifest import Size


class Hints(Struct, frozen=True, kw_only=True):
    layout: str | None = None
    labels: tuple[str, ...] | None = None
    normalise: str | None = None
    size: Size | None = None
    """For architectures that are exported for one size."""
