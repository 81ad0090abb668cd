"""A camera's inbox: the one stream in which its motion and its detections reach its tracker."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.stage_messages import (
    InboxMessage,
    InferenceRequest,
    InferenceResult,
    RequestId,
    decode_inbox,
    encode,
)
from tracklane.pipeline.domain.status import Position
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient, read_streams
from tracklane.pipeline.transport.leases import FENCE, Lease, LeaseLost

CAPACITY = 2000
"""Entries. A live camera's further frames are dropped, which takes about a minute without a tracker."""
ENTRIES_PER_READ = 32
# Workers delete a camera's queues when it goes. This clears up after a camera that went while none ran.
_EXPIRE = "for n = 2, 4 do redis.call('EXPIRE', KEYS[n], 86400) end"

_SEND = f"""{FENCE}
local length = redis.call('XLEN', KEYS[2])
local accepted = ARGV[2] ~= '' and length < {CAPACITY}
if accepted then
    redis.call('XADD', KEYS[2], '*', 'm', ARGV[2])
    redis.call('SET', KEYS[3], ARGV[3])
    length = length + 1
else
    redis.call('SET', KEYS[3], '', 'NX')
end
local answered = redis.call('LRANGE', KEYS[4], 0, -1)
redis.call('DEL', KEYS[4])
{_EXPIRE}
local interest = math.max(redis.call('EXISTS', KEYS[5]), 2 * redis.call('EXISTS', KEYS[6]))
return {{accepted and 1 or 0, length, answered, interest}}
"""

# Without a feed the camera is gone, and its answer is not wanted.
_ANSWER = f"""
if redis.call('EXISTS', KEYS[3]) == 0 then return end
redis.call('XADD', KEYS[2], '*', 'm', ARGV[1])
redis.call('RPUSH', KEYS[4], ARGV[2])
{_EXPIRE}
"""

EntryId = tuple[int, int]


class Entry(NamedTuple):
    id: EntryId
    message: InboxMessage


class Ack(NamedTuple):
    accepted: bool
    backlog: int
    """Entries that the tracker has not finished with."""
    answered: list[int]
    """Frames whose detections arrived since the last receipt."""
    interest: int
    """In previews."""


def _keys(camera: str, added: int) -> list[str]:
    return [key(camera, added) for key in (keys.decoder_lease, keys.inbox, keys.feed, keys.answered)]


def _spell(entry: EntryId) -> bytes:
    return b"%d-%d" % entry


def _parse(entry_id: bytes) -> EntryId:
    milliseconds, _, sequence = entry_id.partition(b"-")
    return int(milliseconds), int(sequence)


class Inbox:
    def __init__(self, client: RedisClient, camera: Camera) -> None:
        self._client = client
        self._keys = _keys(camera.name, camera.added)
        _, self.key, self._feed, _ = self._keys
        self._watch_keys = [key(camera.name, camera.added) for key in (keys.watched, keys.watched_closely)]
        self._send = client.register_script(_SEND)

    def send(self, lease: Lease, message: InboxMessage | None, position: Position) -> Ack:
        """For the decoder, which has come to `position`. With no message it only fetches a receipt."""
        reply = self._send(
            self._keys + self._watch_keys,
            [lease.token, encode(message) if message else b"", encode(position)],
        )
        if reply is None:
            raise LeaseLost
        accepted, backlog, answered, interest = reply
        ids = (msgspec.msgpack.decode(each, type=RequestId) for each in answered)
        return Ack(
            bool(accepted),
            backlog,
            [each.frame for each in ids if each.token == lease.token and not each.audit],
            interest,
        )

    def position(self) -> Position:
        """The newest frame that any decoder has sent."""
        stored = self._client.get(self._feed)
        return msgspec.msgpack.decode(stored, type=Position) if stored else Position()

    def newest_id(self) -> EntryId | None:
        entries = self._client.xrevrange(self.key, count=1)
        return _parse(entries[0][0]) if entries else None

    def has_decoder(self) -> bool:
        return bool(self._client.exists(self._keys[0]))

    def delete(self) -> None:
        """Takes the decoder's lease too. If the camera goes on, it does so from its last published frame."""
        self._client.delete(*self._keys)


def read_inboxes(client: RedisClient, cursors: Sequence[tuple[Inbox, EntryId]]) -> list[list[Entry]]:
    streams = read_streams(client, ((inbox.key, _spell(after)) for inbox, after in cursors), ENTRIES_PER_READ)
    return [
        [Entry(_parse(name), decode_inbox(fields[b"m"])) for name, fields in stream] for stream in streams
    ]


def discard_before(client: RedisClient, entries: Sequence[tuple[Inbox, EntryId]]) -> None:
    pipeline = client.pipeline(transaction=False)
    for inbox, entry in entries:
        pipeline.xtrim(inbox.key, minid=_spell(entry), approximate=False)
    pipeline.execute()


class ResultSender:
    def __init__(self, client: RedisClient) -> None:
        self._script = client.register_script(_ANSWER)

    def send(self, picture: InferenceRequest, answer: InferenceResult) -> None:
        self._script(_keys(picture.camera, picture.added), [encode(answer), encode(answer.request_id)])
