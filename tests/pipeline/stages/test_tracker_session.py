"""A tracker's session with one camera, against a real Redis."""

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.histogram import Histogram
from tracklane.pipeline.stages.tracker.session import TrackedCamera, commit_sessions
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import last_status


def test_a_camera_that_was_replaced_cannot_overwrite_its_successor(client):
    servers, registry = Servers(client, client), Registry(client)
    old, new = (registry.add(Camera(name="a", source="x", live=False), lambda _: True) for _ in range(2))
    for camera in (new, old):
        lease = Lease.acquire(client, keys.tracker_lease("a"), take_over=True)
        commit_sessions(servers, [TrackedCamera(servers, registry, camera, lease, Histogram.of_seconds())])
    assert last_status(client, "a").run == new.run != old.run
