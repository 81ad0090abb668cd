"""Commits a camera's public messages and its saved state, which change together or not at all."""

import contextlib
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from redis.exceptions import NoScriptError, ResponseError

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.leases import FENCE, Lease
from tracklane.pipeline.transport.statuses import decode_status

KEEP_FRAMES = 10_000
KEEP_EVENTS = 100_000
KEEP_UNREAD = 1_000_000
"""How many frames, and how many events, a recording keeps while no consumer group reads them."""

# JSON passes through as text: Lua would round its numbers.
_COMMIT = (
    FENCE
    + """
local state, tracks, events = KEYS[2], KEYS[3], KEYS[4]
local serial, is_recording, frame_count = tonumber(ARGV[2]), ARGV[7] == '1', tonumber(ARGV[10])
local keep_frames, keep_events, keep_unread_frames, keep_unread_events = unpack(ARGV, 3, 6)

local function earlier(a, b)
    local a_time, a_count = a:match('(%d+)-(%d+)')
    local b_time, b_count = b:match('(%d+)-(%d+)')
    if a_time ~= b_time then return tonumber(a_time) < tonumber(b_time) end
    return tonumber(a_count) < tonumber(b_count)
end

-- Trims a stream. A recording's is left alone if a consumer group stands in the way, whose name is returned.
local function trim(stream, keep, keep_unread)
    local excess = redis.call('XLEN', stream) - tonumber(keep)
    if excess <= 0 then return nil end
    local groups = is_recording and redis.call('XINFO', 'GROUPS', stream) or {}
    if #groups > 0 then
        local last_trimmed = redis.call('XRANGE', stream, '-', '+', 'COUNT', excess)[excess][1]
        for _, fields in ipairs(groups) do
            local group = {}
            for n = 1, #fields, 2 do group[fields[n]] = fields[n + 1] end
            if earlier(group['last-delivered-id'], last_trimmed) then return group['name'] end
        end
    elseif is_recording then
        keep = keep_unread
    end
    redis.call('XTRIM', stream, 'MAXLEN', keep)
end

-- Another serial means that this commit was applied already, or that Redis lost earlier ones.
if tonumber(redis.call('HGET', state, 'serial') or 0) ~= serial then return false end
local group = trim(tracks, keep_frames, keep_unread_frames) or trim(events, keep_events, keep_unread_events)
if group then
    redis.call('HSET', state, 'waiting_for', group)
    return 0
end
for n = 11, #ARGV do
    redis.call('XADD', n < 11 + frame_count and tracks or events, '*', 'data', ARGV[n])
end
redis.call('HSET', state, 'serial', serial + 1, 'status', ARGV[8], 'checkpoint', ARGV[9], 'waiting_for', '',
    'committed', redis.call('TIME')[1])
trim(tracks, keep_frames, keep_unread_frames)
trim(events, keep_events, keep_unread_events)
return 1
"""
)


class Commit(NamedTuple):
    """One atomic write for a camera: new messages, and the status and checkpoint after them. All are JSON."""

    frames: Sequence[bytes]
    events: Sequence[bytes]
    status: bytes
    checkpoint: bytes


class Outcome(Enum):
    """How a commit went."""

    DONE = auto()
    BLOCKED = auto()
    """Nothing changed, because a recording would have trimmed what a consumer group has not read."""
    FAILED = auto()
    """The lease is lost, or Redis gave an error. The camera's progress must be read from Redis again."""


def open_state(client: RedisClient, camera: str) -> None:
    """Creates a camera's state if it has none, so that a missing state later means that Redis lost it."""
    client.hsetnx(keys.state(camera), "serial", 0)


def retention(camera: Camera, unread: bool = False) -> dict[str, int]:
    """Returns how many entries a camera's `tracks` and `events` streams keep.

    With `unread`, it gives the limits that hold while no consumer group reads them.
    """
    options = camera.options
    if unread and not camera.live:
        return {"tracks": options.keep_frames or KEEP_UNREAD, "events": options.keep_events or KEEP_UNREAD}
    return {"tracks": options.keep_frames or KEEP_FRAMES, "events": options.keep_events or KEEP_EVENTS}


def exceeds_retention(camera: Camera) -> bool:
    """Returns whether a recording has more frames than Redis keeps when no consumer group reads them."""
    frames = camera.expected_frames or 0
    return not camera.live and not camera.options.keep_frames and frames > KEEP_UNREAD


class ResultStore:
    """A camera's streams and saved state, for the tracker that holds its lease to commit to."""

    def __init__(self, camera: Camera, lease: Lease) -> None:
        self._camera, self._lease = camera, lease
        state = keys.state(camera.name)
        self._keys = [lease.key, state, keys.tracks(camera.name), keys.events(camera.name)]
        self._script = lease.client.register_script(_COMMIT)
        serial, status, checkpoint = lease.client.hmget(state, "serial", "status", "checkpoint")
        self._serial = int(serial or 0)
        self.lost = serial is None
        """True if Redis has lost the camera's state."""
        self.status = decode_status(status)
        """The last status that was committed under the camera's name, if any was."""
        self.checkpoint: bytes = checkpoint or b""

    def _arguments(self, commit: Commit) -> list[Any]:
        """Returns the ARGV of the commit script."""
        return [
            self._lease.token,
            self._serial,
            *retention(self._camera).values(),
            *retention(self._camera, unread=True).values(),
            int(not self._camera.live),
            commit.status,
            commit.checkpoint,
            len(commit.frames),
            *commit.frames,
            *commit.events,
        ]


def commit_all(client: RedisClient, commits: Sequence[tuple[ResultStore, Commit]]) -> list[Outcome]:
    """Applies several cameras' commits in one round trip. Each is atomic, and stands or falls alone."""
    pipeline = client.pipeline(transaction=False)
    for store, commit in commits:
        pipeline.execute_command(
            "EVALSHA", store._script.sha, len(store._keys), *store._keys, *store._arguments(commit)
        )
    outcomes = []
    for (store, commit), reply in zip(commits, pipeline.execute(raise_on_error=False), strict=True):
        if isinstance(reply, NoScriptError):  # This call teaches it to the server.
            with contextlib.suppress(ResponseError):
                reply = store._script(store._keys, store._arguments(commit))
        if reply == 1:
            store._serial += 1
            outcomes.append(Outcome.DONE)
        else:
            outcomes.append(Outcome.BLOCKED if reply == 0 else Outcome.FAILED)
    return outcomes
