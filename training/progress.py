"""Progress bars, on standard error and only in a terminal."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, track

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)


@contextlib.contextmanager
def share_bar(description: str, shown: bool) -> Iterator[Callable[[float, str], None]]:
    """Gives a function that takes the share that is done, and a remark."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not (shown and console.is_terminal)) as bar:
        task = bar.add_task(description, total=1)
        yield lambda share, remark: bar.update(task, completed=share, description=f"{description}: {remark}")
