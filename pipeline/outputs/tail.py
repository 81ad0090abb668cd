"""Follows results as JSON lines, for `tracklane tail`."""

from collections.abc import Collection, Iterator

from tracklane.engines.errors import UserError, suggestion
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.reader import ResultReader, Topic
from tracklane.pipeline.transport.subscription import Start, Subscription


def follow_lines(client: RedisClient, topic: Topic, cameras: Collection[str]) -> Iterator[bytes]:
    """Each camera's newest message and all later ones, a few lines at a time. No `cameras` means all."""
    reader = ResultReader(client)
    listed = reader.listed_cameras()
    for name in cameras:
        if name not in listed and not reader.exists(topic.stream(name)):
            raise UserError(f"There is no camera named {name!r}.{suggestion(name, listed)}")
    subscription = Subscription(client, topic, cameras or None, Start.LATEST)
    while True:
        for entries in subscription.read().values():
            yield b"\n".join(entry.data for entry in entries)
