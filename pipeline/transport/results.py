"""Commits a camera's public messages and its saved state, which change together or not at all.

Redis and its replicas get all of each commit. To spare the disk, its log (the append-only file) gets the
messages and the camera's progress, and the rest of the state only from a commit that `logs_state`.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from tracklane.pipeline.domain.alerts import GROUP_PREFIX
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import ScriptCall, call_all
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.leases import FENCE, Lease
from tracklane.pipeline.transport.packed_log import pack_messages
from tracklane.pipeline.transport.statuses import decode_status

KEEP_FRAMES = 10_000
KEEP_EVENTS = 100_000
KEEP_UNREAD = 1_000_000
"""How many frames, and how many events, a recording keeps while no consumer group reads them."""
KEEP_JOURNAL = 100_000
"""How many journal entries a camera keeps while no history takes them."""

# JSON passes through as text: Lua would round its numbers.
_COMMIT = (
    "redis.set_repl(redis.REPL_REPLICA)"
    + FENCE
    + f"local alerts_prefix = '{GROUP_PREFIX}'"
    + """
local state, tracks, events, journal = unpack(KEYS, 2, 5)
local serial, is_recording, is_logged = tonumber(ARGV[2]), ARGV[7] == '1', ARGV[8] == '1'
local keep_frames, keep_events, keep_unread_frames, keep_unread_events = unpack(ARGV, 3, 6)
local status, checkpoint, progress, packed = unpack(ARGV, 9, 12)
local journal_entry, keep_journal, frame_count = ARGV[13], ARGV[14], tonumber(ARGV[15])

local function earlier(a, b)
    local a_time, a_count = a:match('(%d+)-(%d+)')
    local b_time, b_count = b:match('(%d+)-(%d+)')
    if a_time ~= b_time then return tonumber(a_time) < tonumber(b_time) end
    return tonumber(a_count) < tonumber(b_count)
end

-- Trims a stream. A recording's is left alone if a consumer group stands in the way, whose name is returned.
-- The groups of alerts do not count, since a destination may be down for any time.
local function trim(stream, keep, keep_unread)
    if not is_recording then
        redis.call('XTRIM', stream, 'MAXLEN', keep)
        return nil
    end
    local excess = redis.call('XLEN', stream) - tonumber(keep)
    if excess <= 0 then return nil end
    local groups = {}
    for _, fields in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
        local group = {}
        for n = 1, #fields, 2 do group[fields[n]] = fields[n + 1] end
        if group['name']:sub(1, #alerts_prefix) ~= alerts_prefix then table.insert(groups, group) end
    end
    if #groups > 0 then
        local last_trimmed = redis.call('XRANGE', stream, '-', '+', 'COUNT', excess)[excess][1]
        for _, group in ipairs(groups) do
            if earlier(group['last-delivered-id'], last_trimmed) then return group['name'] end
        end
    else
        keep = keep_unread
    end
    redis.call('XTRIM', stream, 'MAXLEN', keep)
end

-- Another serial means that this commit was applied already, or that Redis lost earlier ones.
if tonumber(redis.call('HGET', state, 'serial') or 0) ~= serial then return false end
if is_recording then
    redis.set_repl(redis.REPL_ALL)
    local group = trim(tracks, keep_frames, keep_unread_frames)
        or trim(events, keep_events, keep_unread_events)
    if group then
        redis.call('HSET', state, 'waiting_for', group)
        return 0
    end
end

-- The frames' IDs follow from the first one's, which is all that the log needs to know.
redis.set_repl(packed == '' and redis.REPL_ALL or redis.REPL_REPLICA)
local first_id = frame_count > 0 and redis.call('XADD', tracks, '*', 'data', ARGV[16])
local next_id = first_id and first_id:match('%d+%-') .. '*'
for n = 17, 15 + frame_count do redis.call('XADD', tracks, next_id, 'data', ARGV[n]) end

redis.set_repl(redis.REPL_ALL)
for n = 16 + frame_count, #ARGV do redis.call('XADD', events, '*', 'data', ARGV[n]) end
if journal_entry ~= '' then
    redis.call('XADD', journal, 'MAXLEN', keep_journal, '*', 'data', journal_entry)
end
if packed == '' then
    redis.call('HSET', state, 'progress', progress)
else
    redis.call('HSET', state, 'progress', progress, 'packed', first_id .. ' ' .. packed)
end

redis.set_repl(is_logged and redis.REPL_ALL or redis.REPL_REPLICA)
redis.call('HSET', state, 'serial', tostring(serial + 1), 'status', status, 'waiting_for', '',
    'committed', redis.call('TIME')[1])
if checkpoint ~= '' then redis.call('HSET', state, 'checkpoint', checkpoint) end
trim(tracks, keep_frames, keep_unread_frames)
if is_logged then trim(events, keep_events, keep_unread_events) end
return 1
"""
)


class Commit(NamedTuple):
    """One atomic write for a camera: new messages, and the status and checkpoint after them."""

    frames: Sequence[bytes]
    events: Sequence[bytes]
    status: bytes
    checkpoint: bytes
    """Empty if the stored one still holds."""
    progress: bytes = b""
    """From `statuses.encode_progress`."""
    logs_state: bool = True
    """Whether the status and the checkpoint go to Redis's log. They must with events or `journal`."""
    journal: bytes = b""
    """An encoded `JournalEntry`, if there is anything for the history."""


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

    def __init__(self, camera: Camera, lease: Lease, packs_log: bool = False) -> None:
        """`packs_log` is only for a server whose log is unpacked before each start. See `packed_log`."""
        self._camera, self._lease, self._packs_log = camera, lease, packs_log
        self._retention = [*retention(camera).values(), *retention(camera, unread=True).values()]
        state = keys.state(camera.name)
        self._keys = [
            lease.key,
            state,
            keys.tracks(camera.name),
            keys.events(camera.name),
            keys.journal(camera.name),
        ]
        self._script = lease.client.register_script(_COMMIT)
        serial, status, progress, checkpoint = lease.client.hmget(
            state, "serial", "status", "progress", "checkpoint"
        )
        self._serial = int(serial or 0)
        self.lost = serial is None
        """True if Redis has lost the camera's state."""
        self.status = decode_status(status, progress)
        """The last status that was committed under the camera's name, if any was."""
        self.checkpoint: bytes = checkpoint or b""

    def _call(self, commit: Commit) -> ScriptCall:
        """Returns the KEYS and ARGV of the commit script."""
        packs = self._packs_log and commit.frames
        return self._keys, [
            self._lease.token,
            self._serial,
            *self._retention,
            int(not self._camera.live),
            int(commit.logs_state),
            commit.status,
            commit.checkpoint,
            commit.progress,
            pack_messages(commit.frames) if packs else b"",
            commit.journal,
            KEEP_JOURNAL,
            len(commit.frames),
            *commit.frames,
            *commit.events,
        ]


def commit_all(client: RedisClient, commits: Sequence[tuple[ResultStore, Commit]]) -> list[Outcome]:
    """Applies several cameras' commits in one round trip. Each is atomic, and stands or falls alone."""
    if not commits:
        return []
    replies = call_all(client, commits[0][0]._script, [store._call(commit) for store, commit in commits])
    outcomes = []
    for (store, _), reply in zip(commits, replies, strict=True):
        if reply == 1:
            store._serial += 1
            outcomes.append(Outcome.DONE)
        else:
            outcomes.append(Outcome.BLOCKED if reply == 0 else Outcome.FAILED)
    return outcomes
