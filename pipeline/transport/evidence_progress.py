"""Records up to which of its events a camera's evidence has been made."""

from collections.abc import Sequence

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.leases import FENCE, Lease
from tracklane.pipeline.transport.reader import ResultReader, Topic


def position(client: RedisClient, camera: Camera) -> StreamId:
    """Returns the ID after which the camera's events still lack their evidence."""
    stored = client.get(keys.evidence_position(camera.name))
    before_added = StreamId(camera.added // 1000 - 1)
    return max(StreamId.parse(stored), before_added) if stored else before_added


def advance(lease: Lease, camera: Camera, entry_id: StreamId) -> bool:
    """Stores a new position and renews the lease. Returns False, and does neither, if that is lost."""
    script = FENCE + "redis.call('SET', KEYS[2], ARGV[2]) return 1"
    both = lease.key, keys.evidence_position(camera.name)
    return bool(lease.client.eval(script, 2, *both, lease.token, bytes(entry_id)))


def is_complete(client: RedisClient, cameras: Sequence[Camera]) -> bool:
    """Whether every event that these cameras have published has had its evidence made, if it gets any."""
    wanting = [each for each in cameras if each.options.evidence and each.options.evidence.needs_video]
    newest = ResultReader(client).newest(Topic.EVENTS.stream(camera.name) for camera in wanting)
    return all(
        StreamId.parse(entries[0].id) <= position(client, camera)
        for camera, entries in zip(wanting, newest, strict=True)
        if entries
    )
