"""How far the users' consumer groups are behind."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.results import retention

_KEY_OF = {"tracks": keys.tracks, "events": keys.events}


class Consumer(NamedTuple):
    camera: str
    stream: str
    group: str
    unread: int
    kept: int
    """With more unread entries than this, a live camera's oldest are lost."""


def read_consumers(client: RedisClient, cameras: Sequence[Camera]) -> list[Consumer]:
    streams = [(camera.name, *each) for camera in cameras for each in retention(camera).items()]
    pipeline = client.pipeline(transaction=False)
    for camera, stream, _ in streams:
        pipeline.xinfo_groups(_KEY_OF[stream](camera))
    consumers = []
    for (camera, stream, kept), groups in zip(streams, pipeline.execute(raise_on_error=False), strict=True):
        if groups and isinstance(groups, list):  # It is an error while there is no stream.
            facts = client.xinfo_stream(_KEY_OF[stream](camera))
            for group in groups:
                name = group["name"].decode(errors="backslashreplace")
                consumers.append(Consumer(camera, stream, name, _unread(group, facts), kept))
    return consumers


def _unread(group: dict[str, Any], stream: dict[str, Any]) -> int:
    length: int = stream["length"]
    if not length:
        return 0
    first, read, last = (
        tuple(map(int, entry.split(b"-")))
        for entry in (stream["first-entry"][0], group["last-delivered-id"], stream["last-generated-id"])
    )
    if read < first or read >= last:
        return length * (read < first)
    # Redis 7.0 goes on counting entries that were trimmed before the group read them.
    if group["lag"] is not None and group["lag"] < length:
        return int(group["lag"])
    # Of a group that was placed in the middle, Redis does not know. The entries' times give an estimate.
    return math.ceil(length * (last[0] - read[0]) / max(last[0] - first[0], 1))
