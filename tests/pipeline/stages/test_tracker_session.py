"""A tracker's session with one camera, against a real Redis."""

import time

import msgspec

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.status import State
from tracklane.pipeline.domain.track_ids import short_id
from tracklane.pipeline.processor.checkpoint import Checkpoint
from tracklane.pipeline.stages.tracker.session import TrackedCamera, TrackerContext, commit_sessions
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import decode_stored, last_status


def test_a_camera_that_was_replaced_cannot_overwrite_its_successor(client):
    servers, registry = Servers(client, client), Registry(client)
    old, new = (registry.add(Camera(name="a", source="x", live=False), lambda _: True) for _ in range(2))
    for camera in (new, old):
        lease = Lease.acquire(client, keys.tracker_lease("a"), take_over=True)
        commit_sessions(servers, [TrackedCamera(TrackerContext(servers, registry), camera, lease)])
    assert last_status(client, "a").run == new.run != old.run


def test_a_camera_that_waits_for_its_turn_to_be_dialled_is_not_offline(client):
    servers, registry = Servers(client, client), Registry(client)

    def is_offline_after(name, seconds, has_decoder):
        camera = registry.add(Camera(name=name, source="x", live=True), lambda _: True)
        if has_decoder:
            Lease.acquire(client, keys.decoder_lease(name, camera.added), take_over=True)
        lease = Lease.acquire(client, keys.tracker_lease(name), take_over=True)
        session = TrackedCamera(TrackerContext(servers, registry), camera, lease)
        session.handle([], time.monotonic() + seconds)
        commit_sessions(servers, [session])
        return last_status(client, name).health.state is State.OFFLINE

    assert not is_offline_after("waiting", 30, has_decoder=True)
    assert is_offline_after("alone", 30, has_decoder=False) and is_offline_after(
        "stuck", 130, has_decoder=True
    )


def test_ids_of_sixteen_digits_give_way_to_shorter_ones_that_count_on(client):
    servers, registry = Servers(client, client), Registry(client)
    camera = registry.add(Camera(name="a", source="x", live=False), lambda _: True)

    def stored_checkpoint():
        return decode_stored(client.hget(keys.state("a"), "checkpoint"), Checkpoint)

    def next_id_after_a_restart():
        lease = Lease.acquire(client, keys.tracker_lease("a"), take_over=True)
        commit_sessions(servers, [TrackedCamera(TrackerContext(servers, registry), camera, lease)])
        return stored_checkpoint().tracker.next_id

    assert short_id(next_id_after_a_restart()) == 1
    stored = stored_checkpoint()
    stored.tracker.next_id = 1_767_218_388_001_057
    client.hset(keys.state("a"), "checkpoint", msgspec.json.encode(stored))
    upgraded = next_id_after_a_restart()
    assert upgraded < 10**15 and short_id(upgraded) == 1057
