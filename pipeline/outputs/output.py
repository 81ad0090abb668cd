"""What the outputs stage needs of each destination for results."""

from collections.abc import Mapping
from typing import Protocol

from tracklane.pipeline.domain.cameras import Camera


class Output(Protocol):
    """One destination. Each has a thread of its own, so it may block without delaying any other.

    A method that raises `UserError` or an error of Redis is called again a little later, and must have lost
    nothing. The `UserError`'s message is shown as the destination's trouble, so it holds no secret.
    """

    @property
    def name(self) -> str:
        """What metrics and `status` call it. It holds no secret."""

    def step(self, cameras: Mapping[str, Camera]) -> float:
        """Hands on some of the results that are waiting. Returns the seconds until the next step.

        `cameras` are those in the worker's scope, ended ones included, with their defaults applied. It is the
        same object until one of them changes.
        """

    def finish(self, cameras: Mapping[str, Camera]) -> None:
        """Hands on all that has been published, and gives back what it holds. It is called once, last."""
