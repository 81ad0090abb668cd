"""Keeps tracks messages compressed in the private Redis's log (its append-only file), to spare the disk.

A commit adds its messages to their stream without logging that. What the log gets in their place is

    HSET <state key> progress <...> packed "<the first entry's ID> <the compressed messages>"

Before Redis loads the log, `unpack` turns each such command into the XADDs that it stands for. They keep
their place among the other commands, so consumer groups, trims and deletions replay as they happened.
"""

import mmap
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path

import hiredis

from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import pack_command

_FIELD = b"packed"
# Every message has these words. Stored logs were compressed with them, so they never change.
_DICTIONARY = (
    b'],"class_id":2,"position":[,"speed":},{"id":null,"label":"car","score":0.'
    b'"label":"person","score":0.,"box":[],"class_id":0},{"id":'
    b'{"schema":1,"camera":"","run":"","frame":,"time":1,"pts":,"width":1920,"height":1080,'
    b'"model":"","detected_frame":,"objects":[]}\n'
)
_WINDOW_BITS, _MEMORY_LEVEL = 13, 4
"""Smaller than zlib's defaults, whose tables take longer to clear than a message does to compress."""
_CHUNK_BYTES = 2**20
_NOT_A_COMMAND = b"\0"


def pack_messages(messages: Sequence[bytes]) -> bytes:
    """Compresses the JSON messages of one commit."""
    compressor = zlib.compressobj(3, zlib.DEFLATED, _WINDOW_BITS, _MEMORY_LEVEL, zdict=_DICTIONARY)
    return compressor.compress(b"\n".join(messages)) + compressor.flush()


def has_packed_messages(log: Path) -> bool:
    """Returns whether a file of the log may need to be unpacked."""
    if not log.stat().st_size:
        return False
    with log.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"\r\n%s\r\n" % _FIELD) >= 0


def unpack(log: Path, unpacked: Path) -> None:
    """Copies a file of the log to `unpacked`, with plain commands in place of the packed ones.

    A last command that is cut short is copied as it is. So is all from the first damage on, but after a byte
    at which Redis is sure to stop, since it would otherwise pass over the packed messages that follow.
    """
    reader, done = hiredis.Reader(), 0
    with log.open("rb") as ahead, log.open("rb") as source, unpacked.open("wb") as target:
        try:
            while chunk := ahead.read(_CHUNK_BYTES):
                reader.feed(chunk)
                while (command := reader.gets()) is not False:
                    text = pack_command(tuple(command))
                    if source.read(len(text)) != text:
                        raise ValueError("The command is not as Redis writes it.")
                    is_packed = command[0] == b"HSET" and command[4:5] == [_FIELD]
                    target.write(_plain_commands(*command[1:]) if is_packed else text)
                    done += len(text)
        except (hiredis.ProtocolError, zlib.error, TypeError, ValueError, IndexError):
            target.write(_NOT_A_COMMAND)
        source.seek(done)
        shutil.copyfileobj(source, target)


def _plain_commands(
    state: bytes, progress_field: bytes, progress: bytes, _field: bytes, packed: bytes
) -> bytes:
    """Returns the commands that a packed HSET with these arguments stands for, as the log holds commands."""
    first_id, _, compressed = packed.partition(b" ")
    decompressor = zlib.decompressobj(zdict=_DICTIONARY)
    messages = decompressor.decompress(compressed).split(b"\n")
    if not decompressor.eof:  # Only then has the checksum been tested.
        raise ValueError("The messages are cut short.")
    stream, (milliseconds, first) = keys.tracks_beside(state), StreamId.parse(first_id)
    commands = [
        (b"XADD", stream, bytes(StreamId(milliseconds, sequence)), b"data", message)
        for sequence, message in enumerate(messages, first)
    ]
    return b"".join(map(pack_command, [*commands, (b"HSET", state, progress_field, progress)]))
