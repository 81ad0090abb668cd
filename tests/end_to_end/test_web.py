"""The API, and the web view in a real browser."""

import base64
import json
import shutil
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.commands import Background, read_stream, wait_for_object
from tests.support.fleet import Fleet
from tests.support.patches import RATE, overlap
from tests.support.servers import ffmpeg, wait_for
from tracklane.pipeline.domain.track_ids import short_id
from tracklane.pipeline.transport.connection import connect
from tracklane.pipeline.web.server import Monitor

NAME = '=1+1 <img src=x onerror="window.hacked=1"> ../&#'


def call(url, method="GET", body=None, headers=None, **query):
    """Sends a request. Returns the status and the body, which is decoded if it is JSON."""
    headers = {"Content-Type": "application/json", **(headers or {})}
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(f"{url}?{urlencode(query)}", data, headers, method=method)
        )
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read()
    is_json = text and response.headers.get_content_type() == "application/json"
    return response.status, json.loads(text) if is_json else text


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        expect.set_options(timeout=30_000)
        yield browser.new_page(viewport={"width": 1280, "height": 720})
        browser.close()


def test_a_user_adds_a_camera_draws_a_line_and_sees_it_count(page, patch_model, clip, monkeypatch):
    monkeypatch.setenv("TRACKLANE_TOKEN", "open-sesame")
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    with Background("run", "--model", patch_model.folder, "--port", 0) as run:
        url = run.wait_for_line(r"Web view: (\S+)")[1]
        assert page.goto(url).status == 401
        page.goto(f"{url}/?token=open-sesame")
        expect(page.get_by_text("No cameras yet")).to_be_visible()
        assert "token" not in page.url

        page.get_by_role("button", name="Add camera").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_label("Name").fill(NAME)
        dialog.get_by_label("Source").fill("missing.mp4")
        dialog.get_by_role("button", name="Add").click()
        expect(page.locator("#add-dialog .error")).to_contain_text("no such file")
        ffmpeg("-i", clip, "-vf", "scale=320:360,setsar=2", "-preset", "ultrafast", "squeezed.mp4")
        dialog.get_by_label("Source").fill("squeezed.mp4")  # What is drawn must land where it is shown.
        dialog.get_by_role("button", name="Add").click()
        canvas = page.locator("#focus canvas[data-frame]")
        box = canvas.bounding_box()

        def move(x, y):
            height = box["width"] * 9 / 16
            page.mouse.move(box["x"] + x * box["width"], box["y"] + (box["height"] - height) / 2 + y * height)

        def name_it(name):
            dialog.get_by_label("Name").fill(name)
            page.keyboard.press("Enter")
            expect(dialog).to_be_hidden()

        page.get_by_role("button", name="Draw line").click()
        move(0.5, 0.1)
        page.mouse.down()
        move(0.5, 0.9)
        page.mouse.up()
        name_it(NAME)
        page.get_by_role("button", name="Draw zone").click()
        for corner in ((0.05, 0.7), (0.3, 0.7), (0.3, 1), (0.05, 1), (0.05, 0.7)):
            move(*corner)
            page.mouse.down()
            page.mouse.up()
        name_it("__proto__")
        expect(page.locator("#shapes .zones")).to_contain_text("1 inside")
        for count in (1, 2):
            expect(page.locator("#shapes .lines .total b").first).to_have_text(str(count))
        expect(page.locator("#events")).to_contain_text(f"went in at {NAME}")
        page.get_by_role("button", name="Flip").click()

        page.get_by_text("All cameras").click()
        expect(page.locator(".tile h3")).to_have_text(NAME)
        expect(page.locator(".tile canvas[data-frame]")).to_be_visible()
        (camera,) = call(f"{url}/api/cameras", headers={"Authorization": "Bearer open-sesame"})[1]
        assert np.array(camera["shapes"]["lines"][NAME]) == pytest.approx(
            np.array([[0.5, 0.9], [0.5, 0.1]]), abs=0.01
        )
        messages = read_stream(connect(run.redis_url), NAME)
        assert messages[-1]["pts"] == pytest.approx((len(messages) - 1) / RATE)
        ids = {item["label"]: item["id"] for each in messages for item in each["objects"]}
        assert {item["id"] for each in messages for item in each["objects"]} == set(ids.values())
        expect(page.locator("#events")).to_contain_text(f"red {short_id(ids['red'])} went")

        page.locator(".tile").click()
        page.get_by_role("button", name="Remove camera").click()
        dialog.get_by_role("button", name="Remove").click()
        expect(page.get_by_text("No cameras yet")).to_be_visible()
    assert not errors and page.evaluate("window.hacked") is None
    assert all(each.startswith(f"{url}/") for each in requests)


def test_any_worker_shows_any_camera_in_step_and_only_while_asked(patch_model, clip, cluster_url):
    with Fleet(patch_model.folder, cluster_url, each=1) as fleet:
        api = fleet.start("tracker", "--port", 0).wait_for_line(r"Web view: (\S+)")[1] + "/api"
        for name in "ab":
            assert call(f"{api}/cameras", "POST", {"name": name, "source": str(clip), "loop": True})[0] == 201
        fleet.wait_for_detections()
        assert not list(fleet.client.scan_iter("*previews*"))

        for name in "ababab":
            reply = wait_for(lambda name=name: call(f"{api}/picture", camera=name)[1])
            image = cv2.imdecode(np.frombuffer(base64.b64decode(reply["jpeg"]), np.uint8), cv2.IMREAD_COLOR)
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
    line = [[0.5, 0], [0.5, 1]]
    with Background(*arguments, "--snapshots", 10, "--out", "out") as run:
        api = run.wait_for_line(r"Web view: (\S+)")[1] + "/api"
        wait_for_object(connect(run.redis_url), "door", "red")
        assert call(f"{api}/lines", "PUT", line, camera="door", name="drawn")[0] == 204
        for (status, reply), expected, cause in (
            (call(f"{api}/lines", "PUT", line, camera="dor", name="x"), 404, "Did you mean 'door'"),
            (call(f"{api}/lines", "DELETE", camera="door", name="given"), 400, "given with the camera"),
            (call(f"{api}/lines", "PUT", [[0, 0], [640, 1]], camera="door", name="x"), 400, "<= 1"),
            (call(f"{api}/lines", "PUT", line, camera="door", name=""), 400, "not a name"),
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
