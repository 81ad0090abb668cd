"""The interface between the trainer and one kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from tracklane.training.parts.trainable import Trainable
from tracklane.training.settings import Recipe
from tracklane.training.train.batch_sequence import BatchSequence
from tracklane.training.train.distributed import DistributedContext
from tracklane.training.train.job import Job

Net = TypeVar("Net", bound=Trainable)
Result = TypeVar("Result")


class Task(ABC, Generic[Net, Result]):
    """The data, network, batches and bundle of one training. `run.run_task` does all the rest."""

    job: Job
    example_count: int
    """The examples in one epoch."""
    fingerprint: str
    """A hash of the examples. A checkpoint resumes only on the same ones."""

    @abstractmethod
    def create_network(self, stored_settings: Mapping[str, Any]) -> tuple[Net, Recipe]:
        """Builds the network, and returns it with its recipe.

        `stored_settings` are a checkpoint's, or empty. They override this release's defaults and `--set`.
        A checkpoint also holds every weight, so with them nothing need be downloaded.
        """

    @abstractmethod
    def batches(self, network: Net, recipe: Recipe, context: DistributedContext) -> BatchSequence:
        """Returns the batches to train on. On a GPU it is called several times, to find a batch that fits."""

    @abstractmethod
    def finish(self, network: Net, out: Path, gpu: int | None, seconds: float) -> Result:
        """Writes the trained network's bundle to `out`, and returns how well it does.

        Only the main process calls this. `seconds` is the network's `POST_FIT_FRACTION` of the time.
        """
