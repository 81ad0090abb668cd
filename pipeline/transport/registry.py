"""The list of cameras."""

from collections.abc import Callable

import msgspec
import numpy as np
from msgspec.structs import replace

from engines.errors import UserError
from pipeline.cameras import Camera
from pipeline.transport import keys
from pipeline.transport.connection import Client, now_microseconds
from pipeline.transport.results import decode_stored, last_status

# Changes a camera only if it is still as the caller saw it. An empty value stands for none.
_SWAP = """
if (redis.call('HGET', KEYS[2], ARGV[1]) or '') ~= ARGV[2] then return 0 end
if ARGV[3] == '' then
    redis.call('HDEL', KEYS[2], ARGV[1])
    redis.call('SREM', KEYS[1], ARGV[1])
else
    redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
    redis.call('SADD', KEYS[1], ARGV[1])
end
redis.call('SET', KEYS[3], table.concat(redis.call('TIME'), '.'))
return 1
"""


class Registry:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._revision: bytes | None = None
        self._cameras: dict[str, Camera] = {}

    def cameras(self) -> dict[str, Camera]:
        """By name, oldest first. While nothing changes this costs one small read."""
        revision = self._client.get(keys.CAMERAS_REVISION)
        if revision != self._revision:
            cameras = [decode_stored(text, Camera) for text in self._client.hvals(keys.CAMERAS)]
            self._cameras = {camera.name: camera for camera in sorted(cameras, key=lambda each: each.added)}
            self._revision = revision
        return self._cameras

    @property
    def untouched(self) -> bool:
        """At the last look, no camera had been added since Redis was new or emptied."""
        return self._revision is None

    def add(self, camera: Camera, may_replace: Callable[[Camera], bool] = lambda _: False) -> Camera:
        """Returns the camera as stored. A recording that has ended always gives up its name."""
        added = now_microseconds(self._client)
        # A live camera that comes back keeps its run, and its frame numbers rise on.
        last = last_status(self._client, camera.name)
        run = last.run if last and last.live and camera.live else np.base_repr(added, 36).lower()
        stored = replace(camera, added=added, run=run)
        if not self._change(camera.name, lambda old: old is None or old.ended or may_replace(old), stored):
            raise UserError(
                f"There is already a camera named {camera.name!r}. Remove it, or use another name."
            )
        return stored

    def remove(self, camera: Camera) -> None:
        """Its results stay. A later camera of the same name is left alone."""
        self._change(camera.name, lambda old: old is not None and old.added == camera.added, None)

    def mark_ended(self, camera: Camera) -> None:
        ended = replace(camera, ended=True)
        self._change(camera.name, lambda old: old is not None and old.added == camera.added, ended)

    def _change(self, name: str, allowed: Callable[[Camera | None], bool], new: Camera | None) -> bool:
        touched = (keys.CAMERA_NAMES, keys.CAMERAS, keys.CAMERAS_REVISION)
        while True:
            old = self._client.hget(keys.CAMERAS, name)
            if not allowed(decode_stored(old, Camera) if old else None):
                return False
            if self._client.eval(
                _SWAP, 3, *touched, name, old or "", msgspec.json.encode(new) if new else ""
            ):
                return True
