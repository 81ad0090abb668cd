"""Previews: small JPEGs of live frames, which a decoder makes only while someone keeps asking for them."""

from enum import IntEnum
from typing import NamedTuple

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import FrameMessage
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient, Servers
from tracklane.pipeline.transport.reader import ResultReader, Topic, decode_frame

_INTEREST_SECONDS = 2
_KEEP_SECONDS = 5
_MAX_KEPT = 32
_FRAME_BYTES = 8
"""A stored preview is its frame number in this many bytes, followed by the JPEG."""
_MAX_FRAMES_BACK = 1000

# A script can keep the pictures out of the server's log and its replicas.
_STORE = f"""
redis.set_repl(redis.REPL_NONE)
redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, {-_MAX_KEPT - 1})
redis.call('EXPIRE', KEYS[1], {_KEEP_SECONDS})
"""


class Interest(IntEnum):
    """Which previews of a camera are wanted: none, small ones for a grid, or large ones for a close-up."""

    NONE = 0
    SOME = 1
    CLOSE = 2


class Preview(NamedTuple):
    """A picture, with the results of the same frame."""

    jpeg: bytes
    message: FrameMessage


def store(client: RedisClient, camera: Camera, frame: int, jpeg: bytes) -> None:
    """Keeps a frame's preview for a few seconds."""
    client.eval(
        _STORE, 1, keys.previews(camera.name, camera.added), frame, frame.to_bytes(_FRAME_BYTES) + jpeg
    )


def ask_for(client: RedisClient, camera: Camera, interest: Interest) -> None:
    """Has the camera's decoder make previews for the next two seconds."""
    key = keys.watched_closely if interest is Interest.CLOSE else keys.watched
    client.set(key(camera.name, camera.added), 1, ex=_INTEREST_SECONDS)


def fetch(
    servers: Servers, camera: Camera, unless: int | None = None, near: int | None = None
) -> Preview | None:
    """The newest preview whose results are published, or the one nearest to the frame `near`.

    Returns None if there is none, or if it is of the frame `unless`, which the caller already has.
    """
    reader = ResultReader(servers.results)
    tracks = Topic.TRACKS.stream(camera.name)
    (entries,) = reader.newest([tracks])
    if not entries:
        return None
    newest = decode_frame(entries[0].data)
    wanted = newest.frame if near is None else min(near, newest.frame)
    key = keys.previews(camera.name, camera.added)
    stored = servers.queues.zrevrangebyscore(key, wanted, "-inf", start=0, num=1)
    if near is not None:
        stored += servers.queues.zrangebyscore(key, wanted, newest.frame, start=0, num=1)
    jpegs = {int.from_bytes(member[:_FRAME_BYTES]): member[_FRAME_BYTES:] for member in stored}
    frame = min(jpegs, key=lambda frame: abs(frame - wanted), default=None)
    if frame is None or frame == unless or newest.frame - frame > _MAX_FRAMES_BACK:
        return None
    if frame != newest.frame:
        (entries,) = reader.read_back([(tracks, entries[0].id)], newest.frame - frame + 1)
    message = decode_frame(entries[-1].data)
    return Preview(jpegs[frame], message) if (message.run, message.frame) == (camera.run, frame) else None
