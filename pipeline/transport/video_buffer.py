"""Keeps the last minute or so of a live camera's compressed video in the Redis of the queues.

The decoder writes it and an outputs worker reads it, so evidence outlasts the decoder that received it.
"""

from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.packets import ChunkInfo, Segment, TimedPacket, cut
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import call_all, checked
from tracklane.pipeline.transport.connection import RedisClient

Source = Literal["source", "main"]
MAX_BYTES = 128 * 10**6
"""The most that is kept of one stream."""
_MAX_CHUNKS = 2000

# A script can keep the video out of the server's log and its replicas.
_APPEND = f"""
redis.set_repl(redis.REPL_NONE)
local id = redis.call('XADD', KEYS[1], 'MAXLEN', {_MAX_CHUNKS}, '*', 'm', ARGV[1])
redis.call('XADD', KEYS[2], 'MAXLEN', {_MAX_CHUNKS}, id, 'm', ARGV[2])
for _, key in ipairs(KEYS) do
    if ARGV[3] ~= '' then redis.call('XTRIM', key, 'MINID', ARGV[3]) end
    redis.call('EXPIRE', key, ARGV[4])
end
return id
"""

_decode_info = msgspec.msgpack.Decoder(ChunkInfo).decode
_decode_packets = msgspec.msgpack.Decoder(list[TimedPacket]).decode


class _Written(NamedTuple):
    id: bytes
    keyframe: float | None
    bytes_before: int


class BufferWriter:
    """Appends one stream's chunks, and deletes those that are no longer needed."""

    def __init__(self, client: RedisClient, camera: Camera, source: Source) -> None:
        assert camera.options.evidence
        self._client, self._script = client, client.register_script(_APPEND)
        self._keys = keys.video_buffer(camera.name, camera.added, source)
        self._seconds = camera.options.evidence.buffer_seconds
        self._written: deque[_Written] = deque(maxlen=_MAX_CHUNKS)
        self._bytes = 0

    def append(self, info: ChunkInfo, packets: Sequence[TimedPacket]) -> None:
        data = msgspec.msgpack.encode(packets)
        oldest = self._trim_point(info.start - self._seconds, self._bytes + len(data) - MAX_BYTES)
        arguments = msgspec.msgpack.encode(info), data, oldest, round(self._seconds)
        (entry_id,) = checked(call_all(self._client, self._script, [(self._keys, arguments)]))
        self._written.append(_Written(entry_id, info.keyframe, self._bytes))
        self._bytes += len(data)

    def _trim_point(self, pts: float, min_bytes_before: int) -> bytes:
        """Returns the ID of the oldest chunk that is needed from `pts` on and fits, if that has changed."""
        dropped = 0
        for index, chunk in enumerate(self._written):
            if chunk.bytes_before < min_bytes_before:
                dropped = min(index + 1, len(self._written) - 1)
            elif chunk.keyframe is not None:
                if chunk.keyframe > pts:
                    break
                dropped = index
        for _ in range(dropped):
            self._written.popleft()
        return self._written[0].id if dropped else b""


class BufferReader:
    """One stream's video, as far as Redis had it when this object was made."""

    def __init__(self, client: RedisClient, camera: Camera, source: Source) -> None:
        self._client = client
        index, self._packets_key = keys.video_buffer(camera.name, camera.added, source)
        self.chunks = {entry_id: _decode_info(fields[b"m"]) for entry_id, fields in client.xrange(index)}

    def read(self, start: float, end: float) -> list[Segment]:
        """Returns what `packets.cut` does."""
        ids: list[bytes] = []
        for entry_id, chunk in self.chunks.items():
            if chunk.keyframe is not None and chunk.keyframe <= start:
                ids.clear()
            if chunk.start <= end + 1e-3:
                ids.append(entry_id)
        segments: dict[int, Segment] = {}
        for entry_id, fields in self._client.xrange(self._packets_key, ids[0], ids[-1]) if ids else ():
            chunk = self.chunks[entry_id]
            segment = segments.setdefault(chunk.segment, Segment(chunk.header, []))
            segment.packets.extend(_decode_packets(fields[b"m"]))
        return cut(list(segments.values()), start, end)
