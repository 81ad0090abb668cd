"""A camera's inbox: the one stream in which its motion and its detections reach its tracker."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.crops import CropOrder, CropResult
from tracklane.pipeline.domain.stage_messages import (
    InboxEntry,
    InboxMessage,
    InferenceRequest,
    InferenceResult,
    RequestId,
    decode_inbox,
    encode,
)
from tracklane.pipeline.domain.status import Position
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import Command, call_all, checked, execute_all
from tracklane.pipeline.transport.connection import RedisClient, is_cluster
from tracklane.pipeline.transport.leases import FENCE, Lease, LeaseLost
from tracklane.pipeline.transport.reader import after, block_milliseconds

CAPACITY = 2000
"""The most entries in an inbox. Without a tracker, a live camera fills it in minutes and drops frames."""
ENTRIES_PER_READ = 32
# Workers delete a camera's queues when it goes. This clears up after a camera that went while none ran.
_KEEP_SECONDS = 86400
_NEWEST_RESULT_SECONDS = 90
"""For how long the web view can look at a result. A still scene has one a minute."""

# KEYS are `_Keys`, then the two keys of preview interest. ARGV is the token, the message and the position.
_SEND = f"""{FENCE}
local length = redis.call('XLEN', KEYS[2])
local accepted = ARGV[2] ~= '' and length < {CAPACITY}
if accepted then
    redis.call('XADD', KEYS[2], '*', 'm', ARGV[2])
    redis.call('SET', KEYS[3], ARGV[3], 'EX', '{_KEEP_SECONDS}')
    length = length + 1
else
    redis.call('SET', KEYS[3], '', 'NX')
    redis.call('EXPIRE', KEYS[3], '{_KEEP_SECONDS}')
end
redis.call('EXPIRE', KEYS[2], '{_KEEP_SECONDS}')
local answered, orders, interest = {{}}, {{}}, 0
if redis.call('EXISTS', KEYS[4], KEYS[6], KEYS[7], KEYS[8]) > 0 then
    answered, orders = redis.call('LRANGE', KEYS[4], 0, -1), redis.call('LRANGE', KEYS[6], 0, -1)
    redis.call('DEL', KEYS[4], KEYS[6])
    interest = math.max(redis.call('EXISTS', KEYS[7]), 2 * redis.call('EXISTS', KEYS[8]))
end
return {{accepted and 1 or 0, length, answered, interest, orders}}
"""

# Without a decoder's position the camera is gone, and the result is not wanted.
_SEND_RESULT = f"""
if redis.call('EXISTS', KEYS[3]) == 0 then return end
redis.call('XADD', KEYS[2], '*', 'm', ARGV[1])
if ARGV[2] ~= '' then redis.call('RPUSH', KEYS[4], ARGV[2]) end
for n = 2, 4 do redis.call('EXPIRE', KEYS[n], '{_KEEP_SECONDS}') end
if ARGV[3] == '' then
    redis.set_repl(redis.REPL_NONE)
    redis.call('SET', KEYS[5], ARGV[1], 'EX', {_NEWEST_RESULT_SECONDS})
end
"""

# Orders that no decoder takes are dropped, since the tracker repeats those that it still wants.
_ORDER = """
redis.set_repl(redis.REPL_NONE)
redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('LTRIM', KEYS[1], -100, -1)
redis.call('EXPIRE', KEYS[1], 60)
"""

_decode_orders = msgspec.msgpack.Decoder(list[CropOrder]).decode


class Ack(NamedTuple):
    """What a decoder learns each time that it sends to an inbox."""

    accepted: bool
    """False if the inbox was full."""
    backlog: int
    """How many entries the tracker has not finished with."""
    answered: list[int]
    """The frames whose detections have arrived since the last acknowledgement."""
    preview_interest: int
    """How closely someone is watching the camera, as a `previews.Interest`."""
    crop_orders: list[CropOrder]


class _Keys(NamedTuple):
    """A camera's keys on the queue server, in the order that the scripts take them."""

    lease: str
    inbox: str
    position: str
    """Holds the decoder's `Position`. It exists for as long as the camera wants results."""
    answered: str
    newest_result: str
    crop_orders: str

    @classmethod
    def of(cls, camera: str, added: int) -> "_Keys":
        spellers = keys.decoder_lease, keys.inbox, keys.decoder_position, keys.answered, keys.newest_result
        return cls(*(spell(camera, added) for spell in (*spellers, keys.crop_orders)))


class Inbox:
    """One camera's inbox, as its decoder and its tracker use it."""

    def __init__(self, client: RedisClient, camera: Camera) -> None:
        self._client = client
        self._keys = _Keys.of(camera.name, camera.added)
        self.key = self._keys.inbox
        watch_keys = (key(camera.name, camera.added) for key in (keys.watched, keys.watched_closely))
        self._send_keys = [*self._keys, *watch_keys]
        self._send = client.register_script(_SEND)

    def send(self, lease: Lease, message: InboxMessage | None, position: Position) -> Ack:
        """Appends a decoder's message to the inbox, and stores `position` as the newest frame that was sent.

        If `message` is None or the inbox is full, it only returns the `Ack`.
        """
        arguments = lease.token, encode(message) if message else b"", encode(position)
        (reply,) = checked(call_all(self._client, self._send, [(self._send_keys, arguments)]))
        if reply is None:
            raise LeaseLost
        accepted, backlog, answered, interest, orders = reply
        requests = (msgspec.msgpack.decode(each, type=RequestId) for each in answered)
        frames = [request.frame for request in requests if request.token == lease.token]
        crop_orders = [order for each in orders for order in _decode_orders(each)]
        return Ack(bool(accepted), backlog, frames, interest, crop_orders)

    def order_crops(self, orders: Sequence[CropOrder]) -> None:
        """Leaves the tracker's orders for the decoder, which gets them with its next `Ack`."""
        checked(execute_all(self._client, [("EVAL", _ORDER, 1, self._keys.crop_orders, encode(orders))]))

    def position(self) -> Position:
        """Returns the newest frame that any decoder has sent."""
        stored = self._client.get(self._keys.position)
        return msgspec.msgpack.decode(stored, type=Position) if stored else Position()

    def newest_result(self) -> InferenceResult | None:
        """Returns all that the detector last found, if that was lately."""
        stored = self._client.get(self._keys.newest_result)
        return msgspec.msgpack.decode(stored, type=InferenceResult) if stored else None

    def newest_id(self) -> StreamId | None:
        entries = self._client.xrevrange(self.key, count=1)
        return StreamId.parse(entries[0][0]) if entries else None

    def has_decoder(self) -> bool:
        return bool(self._client.exists(self._keys.lease))

    def delete(self) -> None:
        """Deletes the inbox and the decoder's lease. A remaining camera resumes from its last commit."""
        self._client.delete(*self._keys)


def can_wait_for_inboxes(client: RedisClient) -> bool:
    """Whether one command reads all inboxes, and can wait for entries. On a cluster none may span cameras."""
    return not is_cluster(client)


def read_inboxes(
    client: RedisClient, cursors: Sequence[tuple[Inbox, StreamId]], wait_seconds: float = 0
) -> list[list[InboxEntry]]:
    """Returns the next entries after each inbox's cursor, in one round trip.

    If `can_wait_for_inboxes`, it waits about `wait_seconds` for any inbox to have some.
    """
    if not (cursors and can_wait_for_inboxes(client)):
        return _read_one_by_one(client, cursors)
    milliseconds = block_milliseconds(wait_seconds)
    block: Command = ("BLOCK", milliseconds) if milliseconds else ()
    streams = [inbox.key for inbox, _ in cursors]
    ids = [b"%d-%d" % cursor for _, cursor in cursors]
    command = "XREAD", "COUNT", ENTRIES_PER_READ, *block, "STREAMS", *streams, *ids
    (reply,) = checked(execute_all(client, [command]))
    found = {
        key.decode(): [
            InboxEntry(StreamId.parse(entry_id), decode_inbox(message)) for entry_id, (_, message) in entries
        ]
        for key, entries in reply or ()
    }
    return [found.get(key, []) for key in streams]


def _read_one_by_one(
    client: RedisClient, cursors: Sequence[tuple[Inbox, StreamId]]
) -> list[list[InboxEntry]]:
    pipeline = client.pipeline(transaction=False)
    for inbox, cursor in cursors:
        pipeline.xrange(inbox.key, after(bytes(cursor)), count=ENTRIES_PER_READ)
    return [
        [InboxEntry(StreamId.parse(entry_id), decode_inbox(fields[b"m"])) for entry_id, fields in entries]
        for entries in pipeline.execute()
    ]


def discard_before(client: RedisClient, entries: Sequence[tuple[Inbox, StreamId]]) -> None:
    """Trims each inbox up to the given entry, which stays, in one round trip."""
    checked(execute_all(client, [("XTRIM", inbox.key, "MINID", bytes(entry)) for inbox, entry in entries]))


class ResultSender:
    """Sends detections to the cameras' inboxes."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._script = client.register_script(_SEND_RESULT)

    def send(self, request: InferenceRequest, result: InferenceResult | CropResult) -> None:
        """Gives a result to the camera's tracker, and tells its decoder if that waits for it."""
        answered = encode(request.request_id) if _is_tracked(result) else b""
        self._send(_Keys.of(request.camera, request.added), result, answered)

    def send_own(self, camera: Camera, result: InferenceResult | CropResult) -> None:
        """Gives the camera's tracker a result that its decoder has worked out without inference."""
        self._send(_Keys.of(camera.name, camera.added), result, b"")

    def _send(self, camera_keys: _Keys, result: InferenceResult | CropResult, answered: bytes) -> None:
        arguments = encode(result), answered, "" if _is_tracked(result) else "other"
        checked(call_all(self._client, self._script, [(camera_keys, arguments)]))


def _is_tracked(result: InferenceResult | CropResult) -> bool:
    """Returns whether a result holds the detections that a frame is tracked with."""
    return isinstance(result, InferenceResult) and not result.audit
