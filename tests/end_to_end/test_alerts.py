import json
import re

import yaml

from tests.support.alerts import add_camera, event_ids, publish
from tests.support.commands import Background, fetch, metrics, read_lines, tracklane
from tests.support.mqtt import Listener, mosquitto, retained
from tests.support.servers import free_port, wait_for
from tests.support.webhooks import Webhook
from tracklane.pipeline.transport import heartbeats, keys

LINES = {"middle": [[0.5, 0], [0.5, 1]]}


def write(path, **config):
    path.write_text(yaml.safe_dump(config))
    return path


def test_a_run_of_recordings_delivers_its_alerts_before_it_exits(patch_model, clip, tmp_path):
    with Webhook() as webhook:
        webhook.answer = lambda _: 200 if webhook.requests else 503
        config = write(
            tmp_path / "c.yaml",
            cameras={"clip": {"source": str(clip), "lines": LINES}},
            alerts={"all": {"to": webhook.url}},
        )
        tracklane("run", "--config", config, "--model", patch_model.folder, "--out", "out")
    assert webhook.events == read_lines("out/clip.events.jsonl")
    assert "line_crossed" in {event["type"] for event in webhook.events}


def test_a_live_run_follows_its_rules_and_shows_a_dead_destination(patch_model, clip, tmp_path):
    port, cameras = free_port(), {"door": {"source": str(clip), "loop": True, "lines": LINES}}
    dead = {"when": {"type": "camera_online"}, "to": f"http://127.0.0.1:{free_port()}/hunter2"}
    config = write(tmp_path / "c.yaml", cameras=cameras, alerts={"dead": dead})
    with (
        mosquitto(tmp_path, port),
        Listener(port) as listener,
        Background("run", "--config", config, "--model", patch_model.folder, "--port", 0) as run,
    ):
        run.wait_for_line(r"The alert dead \(http\) is not delivered: it refuses the connection")
        status = wait_for(lambda: re.search(r"(?s).*alert\s+dead.*", tracklane("status").stdout))[0]
        url = run.wait_for_line(r"http://[\d.:]+")[0]
        wait_for(lambda: metrics(url).get(("tracklane_output_failing", "alert dead (http)")))
        page = fetch(f"{url}/metrics")
        assert "hunter2" not in status + page + tracklane("config", "export").stdout

        def events():
            return [json.loads(each.payload)["type"] for each in listener.messages if each.topic == "alerts"]

        write(config, cameras=cameras, alerts={"all": {"to": f"mqtt://127.0.0.1:{port}/alerts"}})
        wait_for(lambda: events() and retained(port).get("tracklane/cameras/door/state"))
        wait_for(lambda: re.search(r'delivered_total{output="alert all .*} [1-9]', fetch(f"{url}/metrics")))
        assert run.stop() == 0
        wait_for(lambda: "camera_offline" in events())
        assert events()[0] != "camera_online" and "hunter2" not in run.output
        assert retained(port)["tracklane/status"] == "offline"


def test_a_fleet_loses_nothing_to_an_outage_and_a_kill_and_follows_its_file(redis_url, client, tmp_path):
    with Webhook() as webhook, Webhook() as other:
        config = write(tmp_path / "c.yaml", history="off", alerts={"a": {"to": [webhook.url, other.url]}})
        command = "stage", "outputs", "--redis", redis_url, "--config", config
        add_camera(client)
        with Background(*command) as worker:
            wait_for(lambda: heartbeats.working(client, "outputs"))
            webhook.stop()
            sent = [publish(client) for _ in range(5)]
            worker.wait_for_line("is not delivered")
            wait_for(lambda: event_ids(other) == sent)
            worker.stop(9)
        add_camera(client, "added meanwhile")
        sent += [publish(client), publish(client, camera="added meanwhile")]
        webhook.start()
        with Background(*command) as worker:
            wait_for(lambda: sorted(event_ids(webhook)) == sorted(sent))
            write(config, history="off", alerts={"b": {"to": f"{other.url}/b"}})
            worker.wait_for_line("now follow")
            last = publish(client)
            (request,) = wait_for(lambda: [each for each in other.requests if each.path == "/b"])
            assert json.loads(request.body)["event_id"] == last
            wait_for(lambda: len(client.xinfo_groups(keys.events("door"))) == 1)
            assert worker.stop() == 0


def test_the_test_command_tells_how_each_destination_did(tmp_path):
    with Webhook() as webhook:
        alerts = {"good": {"to": webhook.url}, "bad": {"to": f"json://127.0.0.1:{free_port()}/hunter2"}}
        config = write(tmp_path / "c.yaml", alerts=alerts)
        assert "good (http) is delivered" in tracklane("alert", "test", "good", "--config", config).stdout
        assert [event["type"] for event in webhook.events] == ["test"]
        done = tracklane("alert", "test", "--config", config, status=1)
        assert "bad (json) is not delivered" in done.stdout and "1 of 2" in done.stderr
        assert not re.search("hunter2|127.0.0.1", done.stdout + done.stderr)
        assert "Did you mean 'good'" in tracklane("alert", "test", "god", "--config", config, status=1).stderr
