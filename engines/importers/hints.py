"""The options with which the user describes a model whose files do not describe it."""

from msgspec import Struct

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size, Task


class Hints(Struct, frozen=True, kw_only=True):
    """The values of `--layout`, `--labels`, `--normalise` and `--size`. Each is None unless it was given."""

    layout: str | None = None
    labels: tuple[str, ...] | None = None
    normalise: str | None = None
    size: Size | None = None
    """The input size to export for. Only architectures whose graph has a single size use it."""
    task: Task | None = "detector"
    """What the model is wanted for, which `get_bundle` fills in. None takes it for what it was made for."""

    def refuse_onnx_options(self) -> None:
        """Raises `UserError` if an option was given that applies only to ONNX files."""
        if self.layout or self.normalise:
            raise UserError("--layout and --normalise describe ONNX files. This model describes itself.")

    def labels_for(self, classes: int) -> tuple[str, ...] | None:
        """Returns the user's labels, if any. Raises `UserError` unless there is one for each class."""
        if self.labels and len(self.labels) != classes:
            raise UserError(f"it has {classes} classes, but {len(self.labels)} labels are given.")
        return self.labels
