"""Small pictures for people to look at. A decoder makes them only while someone keeps asking."""

from enum import IntEnum
from typing import NamedTuple

import msgspec

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import FrameMessage
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient, Servers

_INTEREST_SECONDS = 2
_KEEP_SECONDS = 5
_MAX_KEPT = 32
_FRAME_BYTES = 8
_MAX_FRAMES_BACK = 1000

# They stay out of the server's log and its replicas.
_STORE = f"""
redis.set_repl(redis.REPL_NONE)
redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, {-_MAX_KEPT - 1})
redis.call('EXPIRE', KEYS[1], {_KEEP_SECONDS})
"""
_decode_frame = msgspec.json.Decoder(FrameMessage).decode


class Interest(IntEnum):
    NONE = 0
    SOME = 1
    CLOSE = 2


class Preview(NamedTuple):
    jpeg: bytes
    message: FrameMessage
    """Of that very frame."""


def store(client: RedisClient, camera: Camera, frame: int, jpeg: bytes) -> None:
    client.eval(
        _STORE, 1, keys.previews(camera.name, camera.added), frame, frame.to_bytes(_FRAME_BYTES) + jpeg
    )


def ask_for(client: RedisClient, camera: Camera, interest: Interest) -> None:
    key = keys.watched_closely if interest is Interest.CLOSE else keys.watched
    client.set(key(camera.name, camera.added), 1, ex=_INTEREST_SECONDS)


def fetch(
    servers: Servers, camera: Camera, unless: int | None = None, near: int | None = None
) -> Preview | None:
    """The newest whose results are published, or the nearest to a frame. None if that is frame `unless`."""
    tracks, key = keys.tracks(camera.name), keys.previews(camera.name, camera.added)
    if not (entries := servers.results.xrevrange(tracks, count=1)):
        return None
    newest = _decode_frame(entries[0][1][b"data"])
    last = newest.frame if near is None else min(near, newest.frame)
    found = servers.queues.zrevrangebyscore(key, last, "-inf", start=0, num=1)
    if near is not None:
        found += servers.queues.zrangebyscore(key, last, newest.frame, start=0, num=1)
    frames = {int.from_bytes(member[:_FRAME_BYTES]): member[_FRAME_BYTES:] for member in found}
    frame = min(frames, key=lambda frame: abs(frame - last), default=None)
    if frame is None or frame == unless or newest.frame - frame > _MAX_FRAMES_BACK:
        return None
    if frame != newest.frame:
        entries = servers.results.xrevrange(tracks, entries[0][0], count=newest.frame - frame + 1)
    message = _decode_frame(entries[-1][1][b"data"])
    return Preview(frames[frame], message) if (message.run, message.frame) == (camera.run, frame) else None
