"""What the user says about a model whose file does not."""

from msgspec import Struct

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size


class Hints(Struct, frozen=True, kw_only=True):
    layout: str | None = None
    labels: tuple[str, ...] | None = None
    normalise: str | None = None
    size: Size | None = None
    """For architectures that are exported for one size."""

    def refuse_onnx_options(self) -> None:
        if self.layout or self.normalise:
            raise UserError("--layout and --normalise describe ONNX files. This model describes itself.")

    def labels_for(self, classes: int) -> tuple[str, ...] | None:
        """The user's labels, which must be one for each class."""
        if self.labels and len(self.labels) != classes:
            raise UserError(f"it has {classes} classes, but {len(self.labels)} labels are given.")
        return self.labels
