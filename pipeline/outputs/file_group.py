"""The consumer group that makes a recording wait for the files of `--out`, rather than lose a frame."""

from collections.abc import Collection, Iterable, Mapping

from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.groups import ConsumerGroup, group_names
from tracklane.pipeline.transport.reader import ResultReader, Stream, Topic

_RUN_PREFIX = "tracklane-out-"
_FLEET_GROUP = "tracklane-files"


class FileGroup:
    """One run's group, or the one that the workers of `tracklane stage` share. Nothing reads through it."""

    def __init__(self, client: RedisClient, owner: str | None, since: int) -> None:
        """`owner` is the run's ID. The group starts at the time `since`, in Unix microseconds."""
        self.start = bytes(StreamId(since // 1000))
        self._client = client
        self._group = ConsumerGroup(client, _RUN_PREFIX + owner if owner else _FLEET_GROUP)

    def join(self, camera: str) -> None:
        for stream in _streams_of([camera]):
            self._group.try_to_create(stream, self.start)

    def move(self, positions: Mapping[Stream, bytes]) -> None:
        """Records that each stream is copied up to the given ID."""
        self._group.move(positions)

    def leave(self, cameras: Iterable[str]) -> None:
        for stream in _streams_of(cameras):
            self._group.destroy(stream)

    def stray_cameras(self) -> list[str]:
        """Returns the names of the removed cameras that still have the group. It scans all of Redis."""
        reader = ResultReader(self._client)
        removed = reader.stored_cameras(Topic.TRACKS) - reader.listed_cameras()
        streams = [Topic.TRACKS.stream(name) for name in removed]
        groups = zip(streams, group_names(self._client, streams), strict=True)
        return [stream.camera for stream, names in groups if self._group.name in names]


def remove_dead_groups(client: RedisClient, cameras: Iterable[str], living: Collection[str]) -> None:
    """Removes from cameras' streams the groups of runs whose IDs are not in `living`.

    A recording waits for every group to read its results, so a dead run's group would block it for ever.
    """
    streams = _streams_of(cameras)
    for stream, names in zip(streams, group_names(client, streams), strict=True):
        for name in names:
            if name.startswith(_RUN_PREFIX) and name.removeprefix(_RUN_PREFIX) not in living:
                ConsumerGroup(client, name).destroy(stream)


def _streams_of(cameras: Iterable[str]) -> list[Stream]:
    return [topic.stream(camera) for camera in cameras for topic in Topic]
