"""Measures how far the users' consumer groups are behind, for the metrics."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.reader import Topic
from tracklane.pipeline.transport.results import retention


class GroupLag(NamedTuple):
    """How far one consumer group is behind in one stream."""

    camera: str
    stream: str
    """Either "tracks" or "events"."""
    group: str
    unread: int
    kept: int
    """How many entries the stream keeps. With more than that unread, a live camera's oldest are lost."""


def read_consumers(client: RedisClient, cameras: Sequence[Camera]) -> list[GroupLag]:
    """The lag of every consumer group on these cameras' result streams."""
    streams = [
        (Topic(topic).stream(camera.name), kept)
        for camera in cameras
        for topic, kept in retention(camera).items()
    ]
    pipeline = client.pipeline(transaction=False)
    for stream, _ in streams:
        pipeline.xinfo_groups(stream.key)
    lags = []
    for (stream, kept), groups in zip(streams, pipeline.execute(raise_on_error=False), strict=True):
        if groups and isinstance(groups, list):  # It is an error while there is no stream.
            info = client.xinfo_stream(stream.key)
            for group in groups:
                name = group["name"].decode(errors="backslashreplace")
                lags.append(GroupLag(stream.camera, stream.topic.value, name, _unread(group, info), kept))
    return lags


def _unread(group: dict[str, Any], stream: dict[str, Any]) -> int:
    """How many entries a group has yet to read, given the replies to XINFO GROUPS and XINFO STREAM."""
    length: int = stream["length"]
    if not length:
        return 0
    first = StreamId.parse(stream["first-entry"][0])
    delivered = StreamId.parse(group["last-delivered-id"])
    last = StreamId.parse(stream["last-generated-id"])
    if delivered < first:
        return length
    if delivered >= last:
        return 0
    # Redis 7.0 goes on counting entries that were trimmed before the group read them.
    if group["lag"] is not None and group["lag"] < length:
        return int(group["lag"])
    # Redis does not know the lag of a group that was placed in the middle. The times give an estimate.
    span = max(last.milliseconds - first.milliseconds, 1)
    return math.ceil(length * (last.milliseconds - delivered.milliseconds) / span)
