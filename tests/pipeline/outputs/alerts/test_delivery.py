import contextlib
import time
from pathlib import Path

import pytest

from tests.support.alerts import add_camera, destination_of, event_ids, publish, rule_of
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.alerts import GROUP_PREFIX, DeliveryCounts, destinations_of
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.evidence import EvidenceSettings
from tracklane.pipeline.domain.heartbeats import OutputsHeartbeat
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.outputs.alerts import backoff, delivery
from tracklane.pipeline.outputs.alerts.delivery import AlertDelivery
from tracklane.pipeline.outputs.alerts.opening import open_sender
from tracklane.pipeline.outputs.alerts.sweeper import GroupSweeper
from tracklane.pipeline.outputs.evidence.paths import snapshot_path
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import connect, now_microseconds
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.reader import decode_event
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.results import Commit, Outcome, ResultStore, commit_all


@pytest.fixture
def cameras(client):
    return {"door": add_camera(client)}


def deliver(client, to, is_lasting=True, **settings):
    time.sleep(0.003)  # Redis times its entries to the millisecond.
    destination, since = destination_of(to, **settings), now_microseconds(client)
    return AlertDelivery(client, destination, open_sender(destination), Path.cwd(), since, is_lasting)


def steps(output, cameras, count=12):
    """Steps an output as its runner does, and returns its troubles."""
    troubles = set()
    for _ in range(count):
        try:
            output.step(cameras)
        except UserError as error:
            troubles.add(str(error))
    return troubles


def groups(client, camera="door"):
    return {each["name"].decode(): each for each in client.xinfo_groups(keys.events(camera))}


def test_a_new_rule_gets_what_came_since_it_began_and_nothing_older(client, cameras, webhook):
    publish(client)
    output = deliver(client, webhook.url, when={"type": "zone_entered"})
    before_first_step = publish(client)
    publish(client, type="zone_left")
    add_camera(client, "of another run", owner="other")
    publish(client, camera="of another run")
    output.finish(cameras)
    assert event_ids(webhook) == [before_first_step]
    assert [(each["pending"], each["lag"]) for each in groups(client).values()] == [(0, 0)]
    assert not groups(client, "of another run")


def test_an_outage_loses_nothing_although_the_worker_and_the_token_change(client, cameras, webhook):
    output = deliver(client, f"{webhook.url}/old-token")
    webhook.stop()
    sent = [publish(client) for _ in range(3)]
    assert steps(output, cameras) == {"The alert gate (http) is not delivered: it refuses the connection."}
    with pytest.raises(UserError):
        output.finish(cameras)
    sent += [publish(client) for _ in range(150)]
    webhook.start()
    deliver(client, f"{webhook.url}/new-token", is_lasting=False).finish(cameras)
    assert event_ids(webhook) == sent


def test_the_pause_between_tries_doubles_up_to_a_limit(monkeypatch):
    clock, tries = [0.0], []
    monkeypatch.setattr(backoff, "_FIRST_SECONDS", 1)
    monkeypatch.setattr(backoff.time, "monotonic", lambda: clock[0])
    pauses = backoff.Backoff()
    for clock[0] in range(61):
        with pytest.raises(UserError, match="down"):
            pauses.check()
            tries.append(clock[0])
            pauses.fail("down")
    assert tries == [0, 1, 3, 7, 15, 30, 45, 60]


def test_a_removed_cameras_last_events_are_sent_also_by_a_later_worker(client, cameras, webhook):
    output = deliver(client, webhook.url)
    output.step(cameras)
    Registry(client).remove(cameras["door"])
    output.step({})
    sent = [publish(client)]
    output.finish({})
    assert event_ids(webhook) == sent
    sent.append(publish(client))
    publish(client, camera="never served")
    deliver(client, webhook.url, is_lasting=False).finish({})
    assert len(webhook.events) == 1
    deliver(client, webhook.url).finish({})
    assert event_ids(webhook) == sent


@pytest.mark.parametrize("status", [400, 403])
def test_an_alert_that_is_always_refused_is_given_up(client, cameras, webhook, status, caplog):
    webhook.answer = lambda event: status if event.get("label") == "bad" else 200
    output = deliver(client, webhook.url)
    bad = publish(client, label="bad")
    assert steps(output, cameras)
    good = [publish(client), publish(client)]
    steps(output, cameras)
    assert event_ids(webhook) == good
    assert (output.counts.delivered, output.counts.refused) == (2, 1)
    assert f"gives up event {bad} of door: it answers {status}" in caplog.text
    output.finish(cameras)
    assert [each["pending"] for each in groups(client).values()] == [0]


@pytest.mark.parametrize("status", [307, 401, 404, 429, 500])
def test_a_destination_that_refuses_everything_for_a_while_gets_it_all(client, cameras, webhook, status):
    webhook.answer = lambda _: status
    output = deliver(client, webhook.url)
    sent = [publish(client) for _ in range(3)]
    assert steps(output, cameras, 25)
    sent.append(publish(client))
    steps(output, cameras, 5)
    webhook.answer = lambda _: 200
    output.finish(cameras)
    assert sorted(event_ids(webhook)) == sorted(sent)
    assert {each.path for each in webhook.requests} == {"/"}


def test_a_run_of_recordings_waits_for_a_destination_but_not_for_ever(client, cameras, webhook, monkeypatch):
    webhook.answer = lambda _: 503 if len(webhook.requests) < 3 else 200
    output = deliver(client, webhook.url, is_lasting=False)
    sent = [publish(client)]
    assert steps(output, cameras, 2) and output.counts.is_busy
    output.finish(cameras)
    assert event_ids(webhook) == sent and not output.counts.is_busy
    monkeypatch.setattr(delivery, "_PATIENCE_SECONDS", 0)
    webhook.stop()
    publish(client)
    with pytest.raises(UserError, match="not delivered"):
        deliver(client, webhook.url, is_lasting=False).finish(cameras)


def test_trimmed_events_are_counted_once(client, cameras, webhook):
    publish(client)
    output = deliver(client, webhook.url)
    for losses in (7, 14):
        steps(output, cameras, 2)
        sent = [publish(client) for _ in range(10)]
        client.xtrim(keys.events("door"), 3, approximate=False)
        output._feed._emptied_at -= 60
        steps(output, cameras)
        assert event_ids(webhook)[-3:] == sent[-3:]
        assert output.counts.lost == losses


def test_a_cooldown_goes_by_the_events_times_and_is_shared_by_workers(redis_url, client, cameras, webhook):
    first, second = (deliver(connect(redis_url), webhook.url, cooldown="1m") for _ in range(2))
    sent = [publish(client, time=1000.0, name="yard")]
    steps(first, cameras)
    publish(client, time=1059.0, name="yard")
    sent += [publish(client, time=1001.0, name="drive"), publish(client, time=1060.0, name="yard")]
    steps(second, cameras)
    assert event_ids(webhook) == sent

    webhook.stop()
    sent.append(publish(client, time=1200.0, name="yard"))
    publish(client, time=1201.0, name="yard")
    with contextlib.suppress(UserError):
        second.finish(cameras)
    webhook.start()
    deliver(client, webhook.url, cooldown="1m").finish(cameras)
    assert event_ids(webhook) == sent


def test_it_works_on_a_cluster(cluster_url, webhook):
    client = connect(cluster_url)
    cameras = {name: add_camera(client, name) for name in "abc"}
    output = deliver(client, webhook.url, cooldown=60)
    sent = [publish(client, camera=name) for name in "abcabc"]
    output.finish(cameras)
    assert sorted(event_ids(webhook)) == sorted(sent[:3])
    GroupSweeper(client, OutputSettings(folder="", alerts=())).sweep(cameras)
    assert not groups(client, "a")


def test_a_notification_waits_for_a_wanted_snapshot_but_not_for_ever(client, webhook, monkeypatch):
    options = CameraOptions(evidence=EvidenceSettings(events=("zone_entered",), snapshot=True))
    cameras = {"door": add_camera(client, options=options)}
    monkeypatch.setattr(delivery, "_PICTURE_SECONDS", 600)
    output = deliver(client, f"json://127.0.0.1:{webhook.port}")
    output._sender._apprise[0].request_rate_per_sec = 0
    publish(client, type="zone_left")
    publish(client)
    steps(output, cameras)
    assert len(webhook.events) == 1
    _, fields = client.xrevrange(keys.events("door"), count=1)[0]
    picture = snapshot_path(Path.cwd(), "door", decode_event(fields[b"data"]))
    picture.parent.mkdir(parents=True)
    picture.write_bytes(b"abc")
    monkeypatch.setattr(delivery, "_PICTURE_SECONDS", 0.1)
    publish(client)
    output.finish(cameras)
    attached = [[each["base64"] for each in message["attachments"]] for message in webhook.events]
    assert attached == [[], ["YWJj"], []]


def test_a_recording_does_not_wait_for_an_alerts_group(client):
    camera = add_camera(client, live=False, options=CameraOptions(keep_events=2))
    store = ResultStore(camera, Lease.acquire(client, keys.tracker_lease("door")))
    commit = Commit([], [b"{}"] * 3, b"", b"")
    client.xgroup_create(keys.events("door"), f"{GROUP_PREFIX}gate", "0", mkstream=True)
    assert [commit_all(client, [(store, commit)])[0] for _ in range(2)] == [Outcome.DONE] * 2
    client.xgroup_create(keys.events("door"), "billing", "0")
    assert [commit_all(client, [(store, commit)])[0] for _ in range(2)] == [Outcome.DONE, Outcome.BLOCKED]


def test_only_groups_that_nobody_wants_are_removed(client, cameras):
    cameras["own"] = add_camera(client, "own", owner="run")
    rule = rule_of(when={"camera": "door"})
    wanted, others, former = next(destinations_of([rule])).group, f"{GROUP_PREFIX}b", f"{GROUP_PREFIX}c"
    for camera in cameras:
        for group in (wanted, others, former, "billing"):
            client.xgroup_create(keys.events(camera), group, "0", mkstream=True)

    GroupSweeper(client, OutputSettings(folder="")).sweep({"door": cameras["door"]})
    assert len(groups(client)) == 4
    sweeper = GroupSweeper(client, OutputSettings(folder="", alerts=(rule,)))
    sweeper.others = [OutputsHeartbeat(alerts={"b": DeliveryCounts(others)})]
    sweeper.sweep(cameras)
    assert groups(client).keys() == {wanted, others, "billing"}
    assert groups(client, "own").keys() == {"billing"}


def test_a_fleet_remembers_when_its_rules_began(client):
    def since(*rules):
        return GroupSweeper(client, OutputSettings(folder="", alerts=rules)).since

    first = since(rule_of())
    assert since(rule_of()) == first
    assert first < since() < since(rule_of())


def test_a_label_matches_however_it_is_spelled(client, cameras, webhook):
    output = deliver(client, webhook.url, when={"classes": "Traffic_Light"})
    sent = [publish(client, label="traffic light")]
    publish(client, label="car")
    output.finish(cameras)
    assert event_ids(webhook) == sent
