"""A camera's public streams and its saved state, which change together or not at all."""

import contextlib
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

import msgspec
from redis.exceptions import NoScriptError, ResponseError

from tracklane.engines.errors import UserError
from tracklane.engines.files import format_of
from tracklane.pipeline.domain.cameras import STATE_FORMAT, Camera
from tracklane.pipeline.domain.status import State, Status
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient, now_microseconds
from tracklane.pipeline.transport.leases import FENCE, LEASE_MILLISECONDS, Lease

KEEP_FRAMES = 10_000
KEEP_EVENTS = 100_000
KEEP_UNREAD = 1_000_000
"""Of a recording's frames, and of its events, while no consumer group reads them."""
_HANDOVER_SECONDS = LEASE_MILLISECONDS / 1000
_LIVE_SILENCE_SECONDS = 25.0
"""Longer than a tracker that works takes to name the cause itself."""
_RECORDING_SILENCE_SECONDS = 120.0
_STARTING_SECONDS = 30.0

Stored = TypeVar("Stored")

# JSON passes through as text: Lua would round its numbers.
_COMMIT = (
    FENCE
    + """
local state, tracks, events = KEYS[2], KEYS[3], KEYS[4]
local serial, patient, track_count = tonumber(ARGV[2]), ARGV[7] == '1', tonumber(ARGV[10])

local function earlier(a, b)
    local a_time, a_count = a:match('(%d+)-(%d+)')
    local b_time, b_count = b:match('(%d+)-(%d+)')
    if a_time ~= b_time then return tonumber(a_time) < tonumber(b_time) end
    return tonumber(a_count) < tonumber(b_count)
end

-- Returns the name of a consumer group that stands in the way.
local function trim(stream, keep, keep_unread)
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
    elseif patient then
        keep = keep_unread
    end
    redis.call('XTRIM', stream, 'MAXLEN', keep)
end

-- Another serial means that this commit was applied already, or that Redis lost earlier ones.
if tonumber(redis.call('HGET', state, 'serial') or 0) ~= serial then return false end
local group = trim(tracks, ARGV[3], ARGV[5]) or trim(events, ARGV[4], ARGV[6])
if group then
    redis.call('HSET', state, 'waiting_for', group)
    return 0
end
for n = 11, #ARGV do
    redis.call('XADD', n < 11 + track_count and tracks or events, '*', 'data', ARGV[n])
end
redis.call('HSET', state, 'serial', serial + 1, 'status', ARGV[8], 'checkpoint', ARGV[9], 'waiting_for', '',
    'committed', redis.call('TIME')[1])
trim(tracks, ARGV[3], ARGV[5])
trim(events, ARGV[4], ARGV[6])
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


def open_state(client: RedisClient, camera: str) -> None:
    """From here on, a camera without state is one whose state was lost."""
    client.hsetnx(keys.state(camera), "serial", 0)


def retention(camera: Camera, unread: bool = False) -> dict[str, int]:
    """How many entries each of its streams keeps. A recording keeps more of those that are `unread`."""
    options = camera.options
    if unread and not camera.live:
        return {"tracks": options.keep_frames or KEEP_UNREAD, "events": options.keep_events or KEEP_UNREAD}
    return {"tracks": options.keep_frames or KEEP_FRAMES, "events": options.keep_events or KEEP_EVENTS}


def exceeds_retention(camera: Camera) -> bool:
    """Whether a recording has more frames than Redis keeps by default, when no consumer group reads them."""
    frames = camera.expected_frames or 0
    return not camera.live and not camera.options.keep_frames and frames > KEEP_UNREAD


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
            *retention(self._camera).values(),
            *retention(self._camera, unread=True).values(),
            int(not self._camera.live),
            *(commit.status, commit.checkpoint, len(commit.frames), *commit.frames, *commit.events),
        ]


def commit_all(client: RedisClient, commits: Sequence[tuple[ResultStore, Commit]]) -> list[Outcome]:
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


def last_status(client: RedisClient, name: str) -> Status | None:
    """What was last committed under a name, maybe for an earlier camera of that name."""
    text = client.hget(keys.state(name), "status")
    return decode_stored(text, Status) if text else None


def read_statuses(client: RedisClient, cameras: Sequence[Camera]) -> list[Status]:
    """As last committed, except that a camera whose results have stopped coming is not called online."""
    if not cameras:
        return []
    pipeline = client.pipeline(transaction=False)
    for camera in cameras:
        pipeline.hmget(keys.state(camera.name), "status", "waiting_for", "committed")
    replies, now = pipeline.execute(), now_microseconds(client) / 1e6
    statuses, silent = [], []
    for camera, (text, group, committed) in zip(cameras, replies, strict=True):
        status = Status.of(camera, decode_stored(text, Status) if text else None)
        statuses.append(status)
        if camera.ended or status.state in (State.ENDED, State.FAILED):
            continue
        # A time in the future is from before the clock was set back, so it is not recent either.
        last_news = camera.added / 1e6 if status.state is State.STARTING else int(committed or 0) + 1
        silence = abs(now - last_news)
        if group:
            status.detail = f"waiting for the consumer group {group.decode(errors='replace')!r} to read"
            status.held_up = silence > _LIVE_SILENCE_SECONDS
        elif silence > (_STARTING_SECONDS if status.state is State.STARTING else _HANDOVER_SECONDS):
            silent.append((camera, status, silence))

    for camera, _, _ in silent:
        pipeline.pttl(keys.tracker_lease(camera.name))
    for (camera, status, silence), lease_left in zip(silent, pipeline.execute(), strict=True):
        if cause := _why_unpublished(camera, status, silence, 0 < lease_left <= LEASE_MILLISECONDS):
            status.state, status.detail, status.held_up, status.in_view = State.OFFLINE, cause, True, {}
    return statuses


def with_statuses(client: RedisClient, cameras: Sequence[Camera]) -> list[tuple[Camera, Status]]:
    """Each camera, paired with what `read_statuses` gives for it."""
    return list(zip(cameras, read_statuses(client, cameras), strict=True))


def _why_unpublished(camera: Camera, status: Status, silence: float, has_tracker: bool) -> str:
    """Empty if there is a good reason for `silence` seconds without a commit."""
    if not has_tracker:
        return "no tracker is publishing its results"
    # A camera may be offline for days, and a recording may wait its turn for as long.
    if status.state is State.OFFLINE or (status.state is State.STARTING and not camera.live):
        return ""
    patience = _LIVE_SILENCE_SECONDS if camera.live else _RECORDING_SILENCE_SECONDS
    return "its results have stopped coming" if silence > patience else ""
