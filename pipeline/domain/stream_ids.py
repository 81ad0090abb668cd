"""The IDs of Redis stream entries, which order a stream and tell when each entry was added."""

from typing import NamedTuple


class StreamId(NamedTuple):
    """An entry's ID, such as `1700000000000-3`. IDs compare in the order of their entries."""

    milliseconds: int = 0
    """When Redis added the entry, in Unix time."""
    sequence: int = 0

    @classmethod
    def parse(cls, text: bytes) -> "StreamId":
        milliseconds, _, sequence = text.partition(b"-")
        return cls(int(milliseconds), int(sequence))

    def __bytes__(self) -> bytes:
        return b"%d-%d" % self

    @property
    def seconds(self) -> float:
        """When Redis added the entry, in Unix seconds."""
        return self.milliseconds / 1000

    def successor(self) -> "StreamId":
        """The lowest ID that is higher than this one."""
        return StreamId(self.milliseconds, self.sequence + 1)
