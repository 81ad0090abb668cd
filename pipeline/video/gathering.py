"""Lets a live camera's frames gather, so that they share one optical flow and one trip to Redis."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.video.frames import Frame

_MAX_FRAMES = 16


def gathered(
    items: Iterable[Frame | UserError], patience: Callable[[], float]
) -> Iterator[Frame | UserError]:
    """Yields a stream's items in batches. Each frame of a batch but the last has that one as `later`.

    A frame waits for the next if that is due within `patience` seconds of the batch's first. A batch holds no
    still frame, and spans no break or error.
    """
    batch: list[Frame] = []
    last_pts = 0.0
    for item in items:
        if isinstance(item, UserError) or item.first or item.still:
            yield from _release(batch)
            yield item
        else:
            batch.append(item)
            if len(batch) * (item.pts - last_pts) > patience() or len(batch) >= _MAX_FRAMES:
                yield from _release(batch)
        if isinstance(item, Frame):
            last_pts = item.pts
    yield from _release(batch)


def _release(batch: list[Frame]) -> list[Frame]:
    """Empties a batch, and returns its frames."""
    frames = [replace(frame, later=batch[-1]) for frame in batch[:-1]] + batch[-1:]
    batch.clear()
    return frames
