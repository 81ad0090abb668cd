"""The HTTP API, as a program calls it."""

import base64
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support.alerts import event_ids, publish
from tests.support.commands import Background, wait_for_frames, wait_for_object
from tests.support.fleet import Fleet
from tests.support.numbered import is_hidden
from tests.support.patches import FRAMES, RATE, overlap
from tests.support.servers import wait_for
from tests.support.web import GATE, call
from tests.support.webhooks import Webhook
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import connect
from tracklane.pipeline.web.server import Monitor


def decoded(jpeg):
    return cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), cv2.IMREAD_COLOR)


def test_any_worker_shows_any_camera_in_step_and_only_while_asked(patch_model, clip, cluster_url):
    with Fleet(patch_model.folder, cluster_url, each=1) as fleet:
        api = fleet.start("tracker", "--port", 0).wait_for_line(r"Web view: (\S+)")[1] + "/api"
        for name in "ab":
            assert call(f"{api}/cameras", "POST", {"name": name, "source": str(clip), "loop": True})[0] == 201
        fleet.wait_for_detections()
        assert not list(fleet.client.scan_iter("*previews*"))

        for name in "ababab":
            reply = wait_for(lambda name=name: call(f"{api}/picture", camera=name)[1])
            image = decoded(reply["jpeg"])
            x, y, width, height = cv2.boundingRect(
                (image[..., 2] > image[..., 1] + np.int16(100)).view(np.uint8)
            )
            (red,) = (item["box"] for item in reply["message"]["objects"] if item["label"] == "red")
            assert (
                image.shape[1] == 480
                and overlap(np.multiply(red, 0.75), [x, y, x + width, y + height]) > 0.85
            )
        wait_for(lambda: not list(fleet.client.scan_iter("*previews*")))


def test_what_is_drawn_outlasts_the_run_and_the_api_names_mistakes(patch_model, clip):
    arguments = ["run", f"door={clip}", "--loop", "--line", "given=0,0,1,1"]
    arguments += ["--model", patch_model.folder, "--port", 0]
    with Background(*arguments, "--snapshots", 10, "--out", "out") as run:
        api = run.wait_for_line(r"Web view: (\S+)")[1] + "/api"
        wait_for_object(connect(run.redis_url), "door", "red")
        assert call(f"{api}/lines", "PUT", GATE, camera="door", name="drawn")[0] == 204
        for (status, reply), expected, cause in (
            (call(f"{api}/lines", "PUT", GATE, camera="dor", name="x"), 404, "Did you mean 'door'"),
            (call(f"{api}/lines", "DELETE", camera="door", name="given"), 400, "given with the camera"),
            (call(f"{api}/lines", "PUT", [[0, 0], [640, 1]], camera="door", name="x"), 400, "<= 1"),
            (call(f"{api}/lines", "PUT", GATE, camera="door", name=""), 400, "not a name"),
            (
                call(f"{api}/ignore", "PUT", [[0, 0], [0.5, 0.5], [1, 1]], camera="door", name="x"),
                400,
                "nothing",
            ),
            (call(f"{api}/zones", "PUT", b"[" * 99_999, camera="door", name="x"), 400, "not JSON"),
            (call(f"{api}/cameras", "POST", {"name": "x", "sorce": "y"}), 400, "'source'"),
            (call(f"{api}/cameras", "POST", {"name": "door", "source": str(clip)}), 400, "already"),
            (call(f"{api}/cameras", "POST", {}, {"Content-Type": "text/plain"}), 415, "application/json"),
        ):
            assert status == expected and cause in reply["error"]
        crossing = wait_for(
            lambda: [each for each in call(f"{api}/events", camera="door")[1] if each.get("name") == "drawn"]
        )[0]
        wait_for(Path(f"out/snapshots/door.{crossing['event_id']}.jpg").exists)

    with Background(*arguments) as run:
        api = run.wait_for_line(r"Web view: (\S+)")[1] + "/api"
        (camera,) = wait_for(lambda: call(f"{api}/cameras")[1])
        assert camera["shapes"]["lines"].keys() == {"given", "drawn"} and camera["lines"]["drawn"]["red"]


def test_other_sites_are_refused():
    url = Monitor("127.0.0.1", 0, None).url
    for headers in ({"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert call(f"{url}/api/cameras", "POST", {}, headers)[0] == 403
    for path in ("/", "/api/cameras"):
        assert call(url + path, headers={"Host": "rebound.example"})[0] == 403
    assert call(f"{url}/", headers={"Host": "localhost:1", "Sec-Fetch-Site": "cross-site"})[0] == 200
    assert call(f"{url}/api/cameras", headers={"Origin": url}) == (503, {"error": "Tracklane is starting."})


def test_beyond_loopback_all_but_metrics_and_health_need_the_token():
    monitor = Monitor("0.0.0.0", 0, None)
    url, token = monitor.url.replace("0.0.0.0", "127.0.0.1"), monitor.view_url.partition("?token=")[2]
    for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer \xe9"}):
        assert {
            call(url + path, headers=headers)[0] for path in ("/", "/static/main.js", "/api/cameras")
        } == {401}
    assert call(f"{url}/", headers={"Authorization": f"Bearer {token}"})[0] == 200 and len(token) >= 24
    assert [call(url + path)[0] for path in ("/metrics", "/livez", "/healthz")] == [200, 200, 503]


def test_a_looped_file_keeps_its_clock_and_its_ids(site, clip):
    site.add("looped", clip)
    messages = wait_for_frames(connect(site.run.redis_url), "looped", FRAMES + RATE)
    dropped = site.cameras()["looped"][
        "frames_dropped"
    ]  # A machine that stalls drops a live camera's frames.
    steps = RATE * np.diff([each["pts"] for each in messages])
    assert steps == pytest.approx(steps.round(), abs=0.01) and steps.min() > 0.5
    assert (steps.round() - 1).sum() <= dropped
    assert dropped or len({item["id"] for each in messages for item in each["objects"]} - {None}) == 2


@pytest.mark.parametrize(
    ("method", "path", "body", "query", "status", "cause"),
    [
        ("GET", "history/events", None, {"count": 10**6}, 400, "from 1 to 1,000"),
        ("GET", "history/events", None, {"type": "crossed"}, 400, "line_crossed"),
        ("GET", "history/events", None, {"before": "x"}, 400, "`older`"),
        ("GET", "history/events", None, {"since": "last week or so"}, 400, "last week or so"),
        ("GET", "history/timeline", None, {}, 400, "2,000 intervals"),
        ("GET", "history/counts", None, {"every": "7m"}, 400, "7m"),
        ("GET", "history/counts", None, {"camera": "nobody"}, 400, "nobody"),
        ("GET", "history/report", None, {"study": "x"}, 400, "routes"),
        ("GET", "evidence/clip", None, {"camera": "..", "event_id": "a-1", "time": 1}, 404, "no clip"),
        ("GET", "evidence/clip", None, {"camera": "a", "event_id": "../a-1", "time": 1}, 400, "`event_id`"),
        ("POST", "probe", [], {}, 400, "JSON object"),
        ("POST", "probe", {"source": "ftp://x"}, {}, 400, "must start with"),
        ("POST", "alerts", {"to": "camera"}, {"name": "a"}, 400, "URL"),
        ("POST", "alerts", {"to": [3]}, {"name": "a"}, 400, "to"),
        (
            "POST",
            "alerts",
            {"to": "http://127.0.0.1:1", "when": {"hours": "late"}},
            {"name": "a"},
            400,
            "late",
        ),
        ("PUT", "alerts", {"to": "http://127.0.0.1:1"}, {"name": "a"}, 404, "no alert named"),
    ],
)
def test_a_bad_request_is_told_its_cause(site, method, path, body, query, status, cause):
    answered, reply = site.call(method, path, body, **query)
    assert answered == status and cause in reply["error"]


def test_changes_of_shapes_are_made_together_or_not_at_all(site, standing):
    site.add("door", standing, lines={"a": GATE, "b": GATE})
    rename = [{"kind": "lines", "name": "a", "before": GATE}, {"kind": "lines", "name": "b", "after": GATE}]
    assert site.call("PATCH", "shapes", rename, camera="door")[0] == 409
    assert site.cameras()["door"]["shapes"]["lines"] == {"a": GATE, "b": GATE}
    assert site.call("PATCH", "cameras", {"Lines": {}}, camera="door")[0] == 400


def test_the_test_picture_of_a_camera_with_blur_is_blurred(site, standing):
    site.add("hidden", standing, evidence={"blur": ["blue"]})
    assert not is_hidden(decoded(site.api("POST", "probe", {"source": str(standing)})["jpeg"]))
    assert is_hidden(decoded(site.api("POST", "probe", {"evidence": None}, camera="hidden")["jpeg"]))


def test_a_saved_alert_outlasts_a_killed_worker_and_ends_with_its_removal(site, standing):
    client, when = site.redis(), {"type": "zone_entered"}
    site.add("alerted", standing)
    publish(client, camera="alerted")
    with Webhook() as webhook:
        site.api("POST", "alerts", {"to": webhook.url, "when": when}, name="saved")
        assert site.call("POST", "alerts", {"to": webhook.url}, name="saved")[0] == 409
        sent = [publish(client, camera="alerted")]
        wait_for(lambda: event_ids(webhook) == sent)
        webhook.stop()
        sent.append(publish(client, camera="alerted"))
        wait_for(lambda: "refuses" in site.api("GET", "alerts")[0]["to"][0]["trouble"])
        site.api("PUT", "alerts", {"to": [0], "when": when, "secret": "new"}, name="saved")
        site.run.stage("outputs").send_signal(signal.SIGKILL)
        webhook.start()
        wait_for(lambda: set(event_ids(webhook)) == set(sent))
        site.api("DELETE", "alerts", name="saved")
        wait_for(lambda: not client.xinfo_groups(keys.events("alerted")))


def test_without_a_token_nothing_can_send_a_secret_away(redis_url):
    with Background("stage", "outputs", "--redis", redis_url, "--port", 0) as worker:
        api = worker.wait_for_line(r"Web view: (\S+)")[1] + "/api"
        wait_for(lambda: call(f"{api}/cameras")[0] == 200)
        for path, body in (
            ("cameras", {"name": "x", "source": "rtsp://127.0.0.1:1/${HOME}"}),
            ("probe", {"source": "rtsp://127.0.0.1:1/${HOME}"}),
            ("alerts", {"to": "http://127.0.0.1:1/${HOME}"}),
            ("alerts/test", {"to": "http://127.0.0.1:1", "secret": "${HOME}"}),
            ("alerts/test", {"to": "json://127.0.0.1:1?template=notes.txt"}),
        ):
            status, reply = call(f"{api}/{path}", "POST", body, name="x")
            assert status == 403 and "TRACKLANE_TOKEN" in reply["error"]
