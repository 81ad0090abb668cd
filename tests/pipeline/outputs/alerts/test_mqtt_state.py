import json

import jinja2
import pytest
from msgspec.structs import replace

from tests.support.alerts import add_camera
from tests.support.mqtt import mosquitto, retained
from tests.support.servers import free_port, wait_for
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.alert_urls import parse_broker
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.domain.status import Counts, Health, LineTotals, State, Status, ZoneTotals
from tracklane.pipeline.outputs.alerts import mqtt_state
from tracklane.pipeline.outputs.alerts.mqtt_state import MqttStates
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.registry import Registry

NAME, TOPIC = "$a/b+#%", "tracklane/cameras/%24a%2Fb%2B%23%25"
SHAPES = Shapes({"gate": ((0, 0), (1, 1))}, {"yard/1": Zone([(0, 0), (1, 0), (1, 1)])})


@pytest.fixture
def port(tmp_path):
    with mosquitto(tmp_path, port := free_port()):
        yield port


@pytest.fixture
def cameras(client):
    cameras = {NAME: add_camera(client, NAME, shapes=SHAPES), "file": add_camera(client, "file", live=False)}
    set_state(client, cameras[NAME], State.ONLINE)
    return cameras


def set_state(client, camera, state):
    zone = {"car": ZoneTotals(entered=5, inside=2), "cat": ZoneTotals(entered=1, inside=1)}
    counts = Counts({"gate": {"car": LineTotals(3, 4)}}, {"yard/1": zone})
    status = Status(added=camera.added, run=camera.run, live=True, health=Health(state), counts=counts)
    client.hset(keys.state(camera.name), mapping={"status": status.to_json(), "committed": client.time()[0]})
    client.set(keys.tracker_lease(camera.name), 1, px=5000)


def states(client, port, options=""):
    return MqttStates(
        Servers(client, client), "states", parse_broker(f"mqtt://127.0.0.1:{port}/alerts{options}"), None
    )


def sensors(port):
    """What Home Assistant would show, by each sensor's name."""
    topics, shown = retained(port), {}
    for sensor in (json.loads(topics[topic]) for topic in topics if topic.startswith("homeassistant/")):
        assert sensor["device"]["name"] == NAME
        value = topics[sensor["state_topic"]]
        if template := sensor.get("value_template"):
            value = jinja2.Template(template).render(value_json=json.loads(value))
        shown[sensor["name"]] = value if topics[sensor["availability_topic"]] == "online" else "unavailable"
    return shown


def test_states_and_counts_are_retained_and_occupancy_is_unknown_while_blind(client, port, cameras):
    output = states(client, port)
    output.step(cameras)
    counts = {"gate in": "3", "gate out": "4", "yard/1 entered": "6"}
    assert sensors(port) == counts | {"State": "online", "yard/1 occupancy": "3"}
    assert json.loads(retained(port)[f"{TOPIC}/zones/yard%2F1"])["classes"]["car"]["occupancy"] == 2
    set_state(client, cameras[NAME], State.OFFLINE)
    output.step(cameras)
    assert sensors(port) == counts | {"State": "offline", "yard/1 occupancy": "None"}
    Registry(client).remove(cameras[NAME])  # As a run does when it stops.
    output.finish({})
    assert list(sensors(port).values()) == ["unavailable"] * 5


def test_what_was_removed_is_withdrawn_also_by_a_later_worker(client, port, cameras, monkeypatch):
    monkeypatch.setattr(mqtt_state, "_GRACE_SECONDS", 0)
    earlier, later = states(client, port), states(client, port)
    earlier.step(cameras)
    earlier.finish(cameras)
    later.step({})  # The camera is listed, so it is another run's.
    assert len(sensors(port)) == 5
    later.step({NAME: replace(cameras[NAME], shapes=SHAPES.without("zones", "yard/1"))})
    assert sensors(port).keys() == {"State", "gate in", "gate out"}
    Registry(client).remove(cameras[NAME])
    later.step({})
    assert retained(port) == {"tracklane/status": "online"}
    assert not client.keys("tracklane:mqtt:*:topics")


def test_one_worker_publishes_and_another_takes_over_from_its_last_will(client, port, cameras):
    first, second = states(client, port), states(client, port)
    first.step(cameras)
    set_state(client, cameras[NAME], State.DEGRADED)
    second.step(cameras)
    assert sensors(port)["State"] == "online"
    client.delete(first._lease_key)
    second.step(cameras)
    assert sensors(port)["State"] == "degraded"
    first._connection._drop()
    wait_for(lambda: sensors(port)["State"] == "unavailable")
    wait_for(lambda: second.step(cameras) and sensors(port)["State"] == "degraded")


def test_a_broker_that_comes_back_empty_gets_everything_again(client, cameras, tmp_path):
    output = states(client, port := free_port(), "?state=site/a&discovery=OFF")
    for _ in range(2):
        with pytest.raises(UserError, match="not published"):
            output.step(cameras)
        with mosquitto(tmp_path, port):
            output.step(cameras)
            assert [topic.startswith("site/a/") for topic in retained(port)] == [True] * 4
