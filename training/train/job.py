"""The options of one training, and the budget that follows from them."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import MAX_SIDE, Size
from tracklane.training.settings import Recipe
from tracklane.training.train.loop import Budget

DEFAULT_MINUTES = 10


class Job(NamedTuple):
    """The options of `tracklane train`. Checkpoints store them under these names."""

    family: str
    """A family of detectors, or `classifier`, `embedder` or `finetune`."""
    data: Path
    split: str | None = None
    backbone: str | None = None
    paper: bool = False
    from_scratch: bool = False
    size: Size | None = None
    minutes: float | None = None
    epochs: int | None = None
    precision: str | None = None
    seed: int = 0
    changes: Mapping[str, Any] = {}
    """The values of `--set`, by name."""
    starting_model: Bundle | None = None
    """The model of `--from`."""

    def check(self) -> None:
        """Refuses options that contradict each other."""
        if self.family == "finetune" and not self.starting_model:
            raise UserError(
                "`train finetune` needs a model to start --from, such as facebook/detr-resnet-50."
            )
        if self.starting_model and (self.backbone or self.from_scratch or "backbone" in self.changes):
            raise UserError("--from keeps the model's own backbone. Leave out --backbone and --from-scratch.")
        if self.paper and self.family in ("classifier", "finetune"):
            raise UserError(f"--paper is for the families of detectors, and not for `train {self.family}`.")

    def identity(self, fingerprint: str, processes: int) -> dict[str, Any]:
        """Returns what a resumed training must have in common with this one. Its files may have moved."""
        start = self.starting_model and self.starting_model.digest
        return self._asdict() | {"data": fingerprint, "processes": processes, "starting_model": start}

    def budget(self, recipe: Recipe, image_count: int, world_size: int) -> Budget:
        """Returns how long to train. The recipe's epochs count only if the user gave no length."""
        epochs = self.epochs if self.epochs or self.minutes else recipe.epochs
        if not epochs:
            return Budget(seconds=60 * (self.minutes or DEFAULT_MINUTES))
        images_per_step = recipe.batch * recipe.accumulation_steps * world_size
        steps = math.ceil(epochs * image_count / images_per_step)
        return Budget(steps=steps, seconds=60 * (self.minutes or math.inf))

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Turns a failure to build the network within the block into a `UserError`."""
        try:
            yield
        except (ValueError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"{self.family} cannot be built with these settings: {cause}.") from None


def check_sides(size: Size, smallest: int) -> None:
    """Raises ValueError for an input size that is out of bounds."""
    if not all(smallest <= side <= MAX_SIDE for side in size):
        raise ValueError(f"the input's sides must be from {smallest} to {MAX_SIDE}")
