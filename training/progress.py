"""Progress through long work: the clock that times it, and bars on standard error if that is a terminal."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, track

Item = TypeVar("Item")

Clock = Callable[[], float]
"""Returns seconds since any fixed moment, as `time.monotonic` does. Tests pass one that counts steps."""


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Yields the items while a bar counts them."""
    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)


@contextlib.contextmanager
def fraction_bar(description: str, shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Shows a bar, and yields a function that updates it with the fraction that is done and a remark."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not (shown and console.is_terminal)) as bar:
        task = bar.add_task(description, total=1)
        yield lambda done, remark: bar.update(task, completed=done, description=f"{description}: {remark}")
