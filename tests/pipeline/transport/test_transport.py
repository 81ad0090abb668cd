"""Messages, leases, commits and the camera list, against a real Redis."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from redis.crc import key_slot

from tests.support.patches import THRESHOLDS
from tracklane.engines.detections import Detections
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.domain.stage_messages import (
    FrameMeta,
    Frames,
    InferenceResult,
    Offline,
    PackedMotion,
    RequestId,
    decode_inbox,
    encode,
)
from tracklane.pipeline.domain.status import Position, Status
from tracklane.pipeline.transport import inbox, keys
from tracklane.pipeline.transport.consumers import read_consumers
from tracklane.pipeline.transport.group_member import GroupMember
from tracklane.pipeline.transport.leases import Lease, LeaseLost, renew_all
from tracklane.pipeline.transport.reader import Topic
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.results import Commit, Outcome, ResultStore, commit_all
from tracklane.pipeline.transport.statuses import read_statuses

numbers = st.floats(allow_nan=False)


@given(st.text(min_size=1).filter(lambda name: not name.startswith("}")))
def test_a_cameras_keys_share_a_slot(name):
    spelled = [key(name) for key in (keys.tracks, keys.events, keys.state, keys.tracker_lease)]
    spelled += [
        key(name, 1) for key in (keys.inbox, keys.decoder_position, keys.answered, keys.decoder_lease)
    ]
    assert len({key_slot(key.encode()) for key in spelled}) == 1
    assert spelled[0] == "tracklane:{" + name + "}:tracks"


@given(
    arrays(np.int16, st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(2))),
    numbers,
    st.integers(0, 2**62),
)
def test_frames_survive_the_wire(cells, pts, number):
    sent = Frames(
        "m",
        [
            FrameMeta(
                number,
                pts,
                pts,
                Size(3, 4),
                PackedMotion.pack(MotionField(np.rot90(cells))),
                RequestId(1, number),
            )
        ],
    )
    received = decode_inbox(encode(sent))
    assert received == sent and (received.frames[0].motion.cells == np.rot90(cells)).all()


@given(
    st.lists(st.tuples(st.tuples(*[numbers] * 4), numbers, st.text().filter(lambda text: "\0" not in text)))
)
def test_detections_survive_the_wire(rows):
    sent = Detections.of(*zip(*rows, strict=True))
    received = decode_inbox(encode(InferenceResult.of(RequestId(1, 2), "m", THRESHOLDS, sent))).detections
    assert (
        list(zip(map(tuple, received.boxes.tolist()), received.scores, received.labels, strict=True)) == rows
    )


def test_a_result_that_an_earlier_release_left_in_an_inbox_is_read():
    fields = {"model": "m", "boxes": [], "scores": [], "labels": [], "colours": b"", "set_aside": False}
    thresholds = {"weak": 0.2, "confident": 0.5, "certain": 0.8, "overlap": 0.5}
    result = decode_inbox(encode({"type": "Answer", "ticket": (9, 410), "thresholds": thresholds, **fields}))
    assert result == InferenceResult.of(RequestId(9, 410), "m", THRESHOLDS, Detections.of())


def camera(live=True, **options):
    return Camera(name="door", source="x", live=live, options=CameraOptions(**options))


def commit_of(*frames):
    status = Status(added=0, run="", live=True).to_json()
    return Commit([b'{"id": %d}' % frame for frame in frames], [b"{}"], status, b"")


def commit(client, store, *frames):
    return commit_all(client, [(store, commit_of(*frames))])[0]


def published(client):
    return [json.loads(fields[b"data"])["id"] for _, fields in client.xrange(keys.tracks("door"))]


def test_an_owner_that_lost_its_lease_cannot_write(client):
    key = keys.tracker_lease("door")
    old = Lease.acquire(client, key)
    paused = ResultStore(camera(), old)
    assert Lease.acquire(client, key) is None
    client.flushall()
    new = Lease.acquire(client, key)
    old.release()

    assert new.token > old.token and renew_all([new, old]) == [True, False]
    assert commit(client, paused, 1) is Outcome.FAILED
    with pytest.raises(LeaseLost):
        inbox.Inbox(client, camera()).send(old, Offline("x"), Position())
    assert client.keys() == [key.encode()]


def test_a_commit_cannot_be_applied_twice_and_keeps_large_ids(client):
    lease = Lease.acquire(client, keys.tracker_lease("door"))
    store, repeat = ResultStore(camera(), lease), ResultStore(camera(), lease)
    assert commit(client, store, 2**53 - 1) is Outcome.DONE
    assert commit(client, repeat, 2**53 - 1) is Outcome.FAILED
    assert published(client) == [2**53 - 1]


@pytest.mark.parametrize("live", [True, False])
def test_only_a_recording_waits_for_a_consumer_group(client, live):
    door = camera(live, keep_frames=3, keep_events=2)
    store = ResultStore(door, Lease.acquire(client, keys.tracker_lease("door")))
    client.xgroup_create(keys.tracks("door"), "slow", "0", mkstream=True)
    assert commit(client, store, 0, 1, 2, 3) is Outcome.DONE
    assert commit(client, store, 4) is (Outcome.DONE if live else Outcome.BLOCKED)
    if not live:
        assert (
            published(client) == [0, 1, 2, 3] and "'slow'" in read_statuses(client, [door])[0].health.detail
        )
        client.xreadgroup("slow", "me", {keys.tracks("door"): ">"})
        assert commit(client, store, 4) is Outcome.DONE
    assert commit(client, store) is Outcome.DONE
    assert published(client) == [2, 3, 4] and client.xlen(keys.events("door")) == 2


def test_one_cameras_failure_does_not_touch_the_commits_beside_it(client):
    names = ["lost", "clobbered", "door"]
    leases = [Lease.acquire(client, keys.tracker_lease(name)) for name in names]
    stores = [
        ResultStore(Camera(name=n, source="x", live=True), lease)
        for n, lease in zip(names, leases, strict=True)
    ]
    assert commit_all(client, [(store, commit_of(0)) for store in stores]) == [Outcome.DONE] * 3
    leases[0].release()
    client.set(keys.tracks("clobbered"), "not a stream")
    for frame in (1, 2):
        outcomes = commit_all(client, [(store, commit_of(frame)) for store in stores])
        assert outcomes == [Outcome.FAILED, Outcome.FAILED, Outcome.DONE]
        client.script_flush()
    assert published(client) == [0, 1, 2]


def test_by_default_ten_thousand_frames_are_kept(client):
    commit(client, ResultStore(camera(), Lease.acquire(client, keys.tracker_lease("door"))), *range(10_005))
    assert published(client) == list(range(5, 10_005))


def test_an_inbox_is_bounded(client):
    box, lease = inbox.Inbox(client, camera()), Lease.acquire(client, keys.decoder_lease("door", 0))
    acks = [box.send(lease, Offline("x"), Position(n)) for n in range(inbox.CAPACITY + 2)]
    assert [ack.accepted for ack in acks[-3:]] == [True, False, False]
    assert client.xlen(box.key) == box.position().frame + 1 == inbox.CAPACITY


def test_a_name_is_held_until_its_recording_ends(client):
    registry = Registry(client)
    first = registry.add(camera(live=False))
    with pytest.raises(UserError, match="already"):
        registry.add(camera())
    registry.mark_ended(first)
    second = registry.add(camera(live=False))
    registry.remove(first)
    assert second.run != first.run and Registry(client).cameras() == {"door": second}


def test_state_of_a_later_format_is_refused(client):
    client.hset(keys.state("door"), "status", '{"format": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        read_statuses(client, [camera()])


def test_an_emptied_list_is_put_back_once(client):
    first, late = Registry(client, restores=True), Registry(client, restores=True)
    door, yard = (first.add(Camera(name=name, source="x", live=True)) for name in ("door", "yard"))
    first.mark_ended(first.add(Camera(name="clip", source="x", live=False)))
    assert len(first.cameras()) == len(late.cameras()) == 3
    client.flushall()
    new = Registry(client).add(Camera(name="new", source="x", live=True))

    assert first.cameras() == {"door": door, "yard": yard, "new": new}
    first.remove(yard)
    assert late.cameras() == {"door": door, "new": new}
    assert client.smembers("tracklane:cameras") == {b"door", b"new"}


def test_cameras_past_the_limit_are_refused(client, monkeypatch):
    monkeypatch.setattr("tracklane.pipeline.transport.registry.MAX_CAMERAS", 1)
    registry = Registry(client)
    registry.add(camera())
    registry.add(camera(), may_replace=lambda _: True)
    with pytest.raises(UserError, match="at most"):
        registry.add(Camera(name="yard", source="x", live=True))


def test_how_much_each_group_has_not_read(client):
    door, key = camera(keep_frames=100), keys.tracks("door")
    client.xgroup_create(key, "asleep", "0", mkstream=True)
    client.xgroup_create(key, "behind", "0")
    for number in range(1, 151):
        client.xadd(key, {"data": ""}, id=number * 40, maxlen=100, approximate=False)
        if number <= 120:
            client.xreadgroup("behind", "me", {key: ">"})
    client.xgroup_create(key, "placed", 110 * 40)
    client.xgroup_create(key, "current", "$")
    unread = {each.group: each.unread for each in read_consumers(client, [door])}
    assert unread == {"asleep": 100, "behind": 30, "placed": pytest.approx(40, abs=1), "current": 0}


def test_an_empty_read_of_a_settled_consumer_means_that_nothing_is_left(client):
    stream = Topic.EVENTS.stream("door")
    first, second = GroupMember(client, "g"), GroupMember(client, "g")
    for member in first, second:
        member.join([stream], [stream])
    client.xadd(stream.key, {"data": "left pending"})
    first.read([stream], 10)
    first.leave()
    client.xadd(stream.key, {"data": "new"})
    seen = []
    while (batch := second.read([stream], 10)) or not second.is_settled:
        for entry in batch.get(stream, ()):
            seen.append(entry.data)
            second.acknowledge(stream, entry)
    second.leave()
    assert seen == [b"left pending", b"new"]
