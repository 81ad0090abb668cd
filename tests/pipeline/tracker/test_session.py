from pipeline.cameras import Camera
from pipeline.tracker.session import TrackedCamera, commit_sessions
from pipeline.transport import keys
from pipeline.transport.connection import Servers
from pipeline.transport.leases import Lease
from pipeline.transport.registry import Registry
from pipeline.transport.results import last_status
from pipeline.transport.workers import Report


def test_a_camera_that_was_replaced_cannot_overwrite_its_successor(client):
    servers, registry = Servers(client, client), Registry(client)
    old, new = (registry.add(Camera(name="a", source="x", live=False), lambda _: True) for _ in range(2))
    for camera in (new, old):
        lease = Lease.acquire(client, keys.tracker_lease("a"), take_over=True)
        commit_sessions(servers, [TrackedCamera(servers, registry, camera, lease, Report(role="tracker"))])
    assert last_status(client, "a").run == new.run != old.run
