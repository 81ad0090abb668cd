"""A camera's public streams and its saved state, which change together or not at all."""

import contextlib
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

import msgspec
from redis.exceptions import NoScriptError, ResponseError

from engines.errors import UserError
from engines.files import format_of
from pipeline.cameras import STATE_FORMAT, Camera, Status
from pipeline.transport import keys
from pipeline.transport.connection import Client
from pipeline.transport.leases import FENCE, Lease

KEEP_FRAMES = 10_000
KEEP_EVENTS = 100_000

Stored = TypeVar("Stored")

# JSON passes through as text: Lua would round its numbers.
_COMMIT = (
    FENCE
    + """
local state, tracks, events = KEYS[2], KEYS[3], KEYS[4]
local serial, patient, track_count = tonumber(ARGV[2]), ARGV[5] == '1', tonumber(ARGV[8])

local function earlier(a, b)
    local a_time, a_count = a:match('(%d+)-(%d+)')
    local b_time, b_count = b:match('(%d+)-(%d+)')
    if a_time ~= b_time then return tonumber(a_time) < tonumber(b_time) end
    return tonumber(a_count) < tonumber(b_count)
end

-- Returns the name of a consumer group that stands in the way.
local function trim(stream, keep)
    local excess = redis.call('XLEN', stream) - tonumber(keep)
    if excess <= 0 then return nil end
    local groups = patient and redis.call('XINFO', 'GROUPS', stream) or {}
    if #groups > 0 then
        local last_doomed = redis.call('XRANGE', stream, '-', '+', 'COUNT', excess)[excess][1]
        for _, fields in ipairs(groups) do
            local group = {}
            for n = 1, #fields, 2 do group[fields[n]] = fields[n + 1] end
            if earlier(group['last-delivered-id'], last_doomed) then return group['name'] end
        end
    end
    redis.call('XTRIM', stream, 'MAXLEN', keep)
end

-- Another serial means that this commit was applied already, or that Redis lost earlier ones.
if tonumber(redis.call('HGET', state, 'serial') or 0) ~= serial then return false end
local group = trim(tracks, ARGV[3]) or trim(events, ARGV[4])
if group then
    redis.call('HSET', state, 'waiting_for', group)
    return 0
end
for n = 9, #ARGV do
    redis.call('XADD', n < 9 + track_count and tracks or events, '*', 'data', ARGV[n])
end
redis.call('HSET', state, 'serial', serial + 1, 'status', ARGV[6], 'checkpoint', ARGV[7], 'waiting_for', '')
trim(tracks, ARGV[3])
trim(events, ARGV[4])
return 1
"""
)


class Commit(NamedTuple):
    frames: Sequence[bytes]
    events: Sequence[bytes]
    status: bytes
    checkpoint: bytes


class Outcome(Enum):
    DONE = auto()
    BLOCKED = auto()
    """Nothing changed, because a recording would trim what a consumer group has not read."""
    FAILED = auto()
    """The lease is lost, or Redis refused. Only what Redis holds says how far the camera has come."""


def decode_stored(text: bytes, kind: type[Stored]) -> Stored:
    if (found := format_of(text)) > STATE_FORMAT:
        raise UserError(f"Redis holds state of format {found}, from a later release. Upgrade Tracklane.")
    return msgspec.json.decode(text, type=kind)


def open_state(client: Client, camera: str) -> None:
    """From here on, a camera without state is one whose state was lost."""
    client.hsetnx(keys.state(camera), "serial", 0)


def retention(camera: Camera) -> dict[str, int]:
    """How many entries each of its streams keeps."""
    options = camera.options
    return {"tracks": options.keep_frames or KEEP_FRAMES, "events": options.keep_events or KEEP_EVENTS}


class ResultStore:
    """For the holder of a camera's tracker lease."""

    def __init__(self, camera: Camera, lease: Lease) -> None:
        self._camera = camera
        self._lease = lease
        self._keys = [lease.key, *(key(camera.name) for key in (keys.state, keys.tracks, keys.events))]
        self._script = lease.client.register_script(_COMMIT)
        serial, status, checkpoint = lease.client.hmget(self._keys[1], "serial", "status", "checkpoint")
        self.lost = serial is None
        self._serial = int(serial or 0)
        self.saved: tuple[Status, bytes] | None = (
            (decode_stored(status, Status), checkpoint) if status else None
        )

    def _arguments(self, commit: Commit) -> list[Any]:
        return [
            *(self._lease.token, self._serial),
            *(*retention(self._camera).values(), int(not self._camera.live)),
            *(commit.status, commit.checkpoint, len(commit.frames), *commit.frames, *commit.events),
        ]


def commit_all(client: Client, commits: Sequence[tuple[ResultStore, Commit]]) -> list[Outcome]:
    """Each camera's commit stands or falls alone, but all share a round trip."""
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
        store._serial += reply == 1
        outcomes.append(Outcome.DONE if reply == 1 else Outcome.BLOCKED if reply == 0 else Outcome.FAILED)
    return outcomes


def last_status(client: Client, name: str) -> Status | None:
    """What was last committed under a name, maybe for an earlier camera of that name."""
    text = client.hget(keys.state(name), "status")
    return decode_stored(text, Status) if text else None


def read_statuses(client: Client, cameras: Sequence[Camera]) -> list[Status]:
    pipeline = client.pipeline(transaction=False)
    for camera in cameras:
        pipeline.hmget(keys.state(camera.name), "status", "waiting_for")
    statuses = []
    for camera, (text, group) in zip(cameras, pipeline.execute(), strict=True):
        status = Status.of(camera, decode_stored(text, Status) if text else None)
        if group:
            status.detail = f"waiting for the consumer group {group.decode(errors='replace')!r} to read"
        statuses.append(status)
    return statuses
