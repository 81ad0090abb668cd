"""Previews: small JPEGs of live frames, which a decoder makes only while someone keeps asking for them."""

import math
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
    key = keys.sharp_previews if camera.options.blur else keys.previews
    client.eval(_STORE, 1, key(camera.name, camera.added), frame, frame.to_bytes(_FRAME_BYTES) + jpeg)


def ask_for(client: RedisClient, camera: Camera, interest: Interest) -> None:
    """Has the camera's decoder make previews for the next two seconds."""
    key = keys.watched_closely if interest is Interest.CLOSE else keys.watched
    client.set(key(camera.name, camera.added), 1, ex=_INTEREST_SECONDS)


def fetch(servers: Servers, camera: Camera, unless: int | None = None) -> Preview | None:
    """The newest preview whose results are published. A camera with `blur` has only `fetch_sharp`.

    Returns None if there is none, or if it is of the frame `unless`, which the caller already has.
    """
    return _fetch(servers, camera, keys.previews(camera.name, camera.added), unless, math.inf)


def needs_blur(client: RedisClient, camera: Camera) -> bool:
    """Whether the camera's decoder, which knows its settings for certain, makes previews to be blurred."""
    return bool(client.exists(keys.sharp_previews(camera.name, camera.added)))


def fetch_sharp(servers: Servers, camera: Camera, unless: int | None, up_to: int) -> Preview | None:
    """Does as `fetch` for a camera with `blur`, up to a frame. The caller must blur the picture."""
    return _fetch(servers, camera, keys.sharp_previews(camera.name, camera.added), unless, up_to)


def _fetch(servers: Servers, camera: Camera, key: str, unless: int | None, up_to: float) -> Preview | None:
    reader = ResultReader(servers.results)
    tracks = Topic.TRACKS.stream(camera.name)
    (entries,) = reader.newest([tracks])
    if not entries:
        return None
    newest = decode_frame(entries[0].data)
    stored = servers.queues.zrevrangebyscore(key, min(up_to, newest.frame), "-inf", start=0, num=1)
    if not stored:
        return None
    frame, jpeg = int.from_bytes(stored[0][:_FRAME_BYTES]), stored[0][_FRAME_BYTES:]
    if frame == unless or newest.frame - frame > _MAX_FRAMES_BACK:
        return None
    if frame != newest.frame:
        (entries,) = reader.read_back([(tracks, entries[0].id)], newest.frame - frame + 1)
    message = decode_frame(entries[-1].data)
    return Preview(jpeg, message) if (message.run, message.frame) == (camera.run, frame) else None
