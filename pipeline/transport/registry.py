"""The list of cameras in Redis, which commands change and workers follow."""

import logging
import secrets
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from tracklane.engines.errors import UserError, suggestion
from tracklane.pipeline.domain.cameras import MAX_CAMERAS, Camera, run_name
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import ScriptCall, call_all, checked
from tracklane.pipeline.transport.connection import RedisClient, now_microseconds
from tracklane.pipeline.transport.results import open_state
from tracklane.pipeline.transport.statuses import decode_stored, last_status

log = logging.getLogger(__name__)

_KEYS = keys.CAMERA_NAMES, keys.CAMERAS, keys.CAMERAS_REVISION, keys.CAMERAS_EPOCH, keys.RESTORED_EPOCHS
_NAMES = "local names, cameras, revision, epoch, restored = unpack(KEYS)"
_FORGOTTEN = b"next"
"""Stands in a removed camera's state for the `first_added` of the next camera of that name."""
_CHANGED = "redis.call('SET', revision, table.concat(redis.call('TIME'), '.'))"

# Returns the epoch, the revision, and the cameras unless the caller has that revision. The epoch is a random
# word that lasts until Redis is emptied.
_READ = f"""{_NAMES}
if ARGV[2] ~= '' and redis.call('EXISTS', epoch) == 0 then redis.call('SET', epoch, ARGV[2]) end
local current = redis.call('GET', revision) or ''
return {{redis.call('GET', epoch), current, current ~= ARGV[1] and redis.call('HVALS', cameras)}}
"""

# Changes a camera only if it is still as the caller saw it. An empty value stands for none.
_SWAP = f"""{_NAMES}
if (redis.call('HGET', cameras, ARGV[1]) or '') ~= ARGV[2] then return 0 end
if ARGV[3] == '' then
    redis.call('HDEL', cameras, ARGV[1])
    redis.call('SREM', names, ARGV[1])
else
    redis.call('HSET', cameras, ARGV[1], ARGV[3])
    redis.call('SADD', names, ARGV[1])
end
{_CHANGED}
return 1
"""

# Puts cameras back into an emptied Redis. Only the first worker to notice does it, since a later one might
# bring back a camera that was removed meanwhile.
_RESTORE = f"""{_NAMES}
if redis.call('SADD', restored, ARGV[1]) == 0 then return 0 end
for n = 2, #ARGV, 2 do
    redis.call('HSETNX', cameras, ARGV[n], ARGV[n + 1])
    redis.call('SADD', names, ARGV[n])
end
{_CHANGED}
return 1
"""


class UnknownCamera(UserError):
    """No camera has the given name."""


class Registry:
    """Reads and changes the list of cameras. It caches the list, so each thread needs its own."""

    def __init__(self, client: RedisClient, restores: bool = False) -> None:
        """With `restores`, it puts the cameras that it last saw back into a Redis that was emptied."""
        self.times_emptied = 0
        self._client = client
        self._restores = restores
        self._read = client.register_script(_READ)
        self._epoch: bytes | None = None
        self._revision = b""
        self._cameras: dict[str, Camera] = {}

    def cameras(self) -> dict[str, Camera]:
        """All cameras by name, oldest first.

        While nothing changes, this costs one small read and returns the same object.
        """
        new_epoch = secrets.token_hex(8) if self._restores else ""
        calls: list[ScriptCall] = [(_KEYS, [self._revision, new_epoch])]
        ((epoch, revision, texts),) = checked(call_all(self._client, self._read, calls))
        if self._restores and self._epoch not in (None, epoch):
            self._restore()
            self._epoch = epoch
            return self.cameras()
        if texts is not None:
            cameras = [decode_stored(text, Camera) for text in texts]
            self._cameras = {camera.name: camera for camera in sorted(cameras, key=lambda each: each.added)}
        self._epoch, self._revision = epoch, revision
        return self._cameras

    def add(self, camera: Camera, may_replace: Callable[[Camera], bool] = lambda _: False) -> Camera:
        """Adds a camera, and returns it as stored.

        A camera of the same name is replaced if it has ended or if `may_replace` says so.
        """
        is_full = self._client.hlen(keys.CAMERAS) >= MAX_CAMERAS
        if is_full and not self._client.hexists(keys.CAMERAS, camera.name):
            raise UserError(f"One Redis serves {MAX_CAMERAS} cameras at most. Remove some, or use another.")
        stored = self._register(camera)

        def as_update_of(old: Camera | None) -> Camera:
            if old and not (old.ended or may_replace(old)):
                raise UserError(
                    f"There is already a camera named {old.name!r}. Remove it, or use another name."
                )
            return stored

        self._change(camera.name, as_update_of)
        return stored

    def start_again(self, camera: Camera) -> None:
        """Restarts a camera whose state Redis has lost. Its frames count from 0 again, in a new run."""
        self._edit(camera, lambda old: replace(self._register(old), restarts=old.restarts + 1))

    def update(self, listed: Camera, settings: Camera) -> None:
        """Gives the camera `listed` the settings of `settings`. Its frame numbers and tracks carry on."""
        self._edit(listed, settings.as_update_of)

    def set_model(self, listed: Camera, model: str | None) -> None:
        """Gives a camera its own model, or with None the default model."""
        self._edit(listed, lambda old: replace(old, options=replace(old.options, model=model)))

    def draw(self, listed: Camera, change: Callable[[Shapes], Shapes]) -> None:
        """Changes the shapes that were drawn on a camera in the web view.

        They come back with the next camera of that name, unless this one is removed with `forget`. The shapes
        that came with a camera count as drawn too, unless it `is_given`.
        """

        def drawn_on(old: Camera) -> Camera:
            if old.is_given:
                new = replace(old, drawn=change(old.drawn))
            else:
                new = replace(old, shapes=Shapes(), drawn=change(old.all_shapes))
            new.all_shapes.checked()
            self._keep_drawn(new)
            return new

        self._edit(listed, drawn_on)

    def find(self, name: str) -> Camera:
        """The camera of this name. Raises `UnknownCamera` if there is none."""
        if name not in (cameras := self.cameras()):
            raise UnknownCamera(f"There is no camera named {redact(name)!r}.{suggestion(name, cameras)}")
        return cameras[name]

    def forget(self, name: str) -> None:
        """Removes a camera with what was drawn on it. Its results stay."""
        self.remove(self.find(name))
        self._client.hset(keys.state(name), mapping={"drawn": "", "first_added": _FORGOTTEN})

    def remove(self, camera: Camera) -> None:
        """Removes a camera from the list. Its results and what was drawn on it stay."""
        self._edit(camera, lambda _: None)

    def mark_ended(self, camera: Camera) -> None:
        """Records that all of a recording is published. It stays listed."""
        self._edit(camera, lambda old: replace(old, ended=True))

    def _register(self, camera: Camera) -> Camera:
        """The camera with the fields that the registry fills in: when it was added, its run and drawings."""
        last = last_status(self._client, camera.name)
        added = max(now_microseconds(self._client), last.added + 1 if last else 0)
        # A live camera that comes back keeps its run, and its frame numbers rise on.
        run = last.run if last and last.live and camera.live else run_name(added)
        open_state(self._client, camera.name)
        if camera.drawn:
            self._keep_drawn(camera)
        stored, first_added = self._client.hmget(keys.state(camera.name), "drawn", "first_added")
        if first_added == _FORGOTTEN:
            self._client.hset(keys.state(camera.name), "first_added", first_added := added)
        drawn = msgspec.json.decode(stored or "{}", type=Shapes)
        return replace(camera, added=added, run=run, drawn=drawn, first_added=int(first_added or 0))

    def _keep_drawn(self, camera: Camera) -> None:
        self._client.hset(keys.state(camera.name), "drawn", msgspec.json.encode(camera.drawn))

    def _edit(self, camera: Camera, change: Callable[[Camera], Camera | None]) -> None:
        """Applies `change` to a stored camera, unless a newer camera of the same name has replaced it."""
        self._change(camera.name, lambda old: change(old) if old and old.added == camera.added else old)

    def _change(self, name: str, change: Callable[[Camera | None], Camera | None]) -> None:
        """Replaces the stored camera `old` with `change(old)` by compare-and-swap, retrying after a conflict.

        None stands for no camera, both as the argument and as the result of `change`.
        """
        while True:
            text = self._client.hget(keys.CAMERAS, name) or b""
            old = decode_stored(text, Camera) if text else None
            if (new := change(old)) is old:
                return
            new_text = msgspec.json.encode(new) if new else b""
            if self._client.eval(_SWAP, len(_KEYS), *_KEYS, name, text, new_text):
                return

    def _restore(self) -> None:
        """Writes the cached cameras that have not ended back to a Redis that has lost its data."""
        cameras = [camera for camera in self._cameras.values() if not camera.ended]
        pairs = (part for camera in cameras for part in (camera.name, msgspec.json.encode(camera)))
        if self._client.eval(_RESTORE, len(_KEYS), *_KEYS, self._epoch, *pairs):
            log.warning("Redis was emptied. Its cameras are put back, and start a new run.")
        self.times_emptied += 1
