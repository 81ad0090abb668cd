"""Adding, correcting and removing cameras in the page."""

import contextlib
import threading

import numpy as np
import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server
from werkzeug.utils import send_file

from tests.support.servers import ffmpeg, publishing, rtsp_server, wait_for
from tests.support.web import GATE

NAME = '=1+1 <img src=x onerror="window.hacked=1"> ../&#'


class SlowFile(contextlib.AbstractContextManager):
    """Serves a file over HTTP at `url`. While `is_open` is clear, requests wait and set `is_waiting`."""

    def __init__(self, path):
        self.is_open, self.is_waiting = threading.Event(), threading.Event()
        self.is_open.set()

        def answer(environ, start_response):
            if not self.is_open.is_set():
                self.is_waiting.set()
            self.is_open.wait(60)
            return send_file(path, environ)(environ, start_response)

        self._server = make_server("127.0.0.1", 0, answer, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}/video.mp4"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self._server.shutdown()


def test_a_user_adds_a_camera_draws_on_it_and_removes_it(site, user, standing, tmp_path):
    squeezed = tmp_path / "squeezed.mp4"  # What is drawn must land where it is shown.
    ffmpeg("-i", standing, "-vf", "scale=320:360,setsar=2", "-preset", "ultrafast", "-g", 5, squeezed)
    page = user.open()
    expect(page.get_by_text("No cameras yet")).to_be_visible()
    user.press("Add camera")
    user.fill(Name=NAME, Source="missing.mp4")
    user.press("Test connection")
    expect(user.dialog.locator(".error")).to_contain_text("no such file")
    user.fill(Source=squeezed)
    user.press("Test connection")
    expect(user.dialog.get_by_alt_text("What the camera sees")).to_have_js_property("naturalWidth", 640)
    assert not site.cameras()
    user.tick("Classes", "blue")
    user.submit("Add")

    expect(page.locator("h1").first).to_have_text(NAME)
    user.draw_line([(0.5, 0.2), (0.5, 0.8)])
    user.submit(Name=NAME)
    user.press("Draw zone")
    user.point_at((0.05, 0.7), (0.3, 0.7), (0.3, 0.99), (0.05, 0.99), (0.05, 0.7))
    user.submit(Name="__proto__")
    expect(page.locator("#shapes .zones")).to_contain_text("1 inside")
    camera = site.cameras()[NAME]
    assert camera["classes"] == ["blue"] and camera["in_view"] == {"blue": 1}
    assert np.array(camera["shapes"]["lines"][NAME]) == pytest.approx(
        np.array([[0.5, 0.2], [0.5, 0.8]]), abs=0.01
    )

    user.hit(page.get_by_role("link", name="All cameras"))
    expect(page.locator(".tile h3")).to_have_text(NAME)
    user.hit(page.locator(".tile"))
    user.press("Remove camera")
    user.submit("Remove")
    expect(page.get_by_text("No cameras yet")).to_be_visible()


def test_cancelling_a_slow_add_adds_nothing(site, user, standing):
    with SlowFile(standing) as video:
        page = user.open()
        user.press("Add camera")
        user.fill(Name="slow", Source=video.url)
        user.press("Test connection")
        expect(user.button("Add")).to_be_visible()
        video.is_open.clear()
        user.press("Add")
        user.wait_for(video.is_waiting.is_set)
        with page.expect_event("requestfailed", lambda request: request.method == "POST"):
            user.press("Cancel")
        site.cameras()  # The server has now seen that the other connection has closed.
        video.is_open.set()
        site.add("later", video.url)  # It takes as long to check, so it ends after the cancelled one.
    assert list(site.cameras()) == ["later"]


def test_a_typo_is_corrected_without_losing_the_shapes_or_typing_the_password(
    site, users, standing, tmp_path
):
    with rtsp_server(tmp_path, password="hunter2") as server, publishing(standing, f"{server}/main"):
        typo = f"{server}/mian".replace("//", "//admin:hunter2@")
        for user in users:
            site.api("POST", "cameras", {"name": user.look, "source": typo, "lines": {"gate": GATE}})
            page = user.open(camera=user.look)
            user.press("Settings")
            shown = user.dialog.get_by_label("Source", exact=True).input_value()
            assert shown == typo.replace("hunter2", "***")

            user.fill(Source=shown.replace("127.0.0.1", "localhost"))
            user.press("Test connection")
            expect(user.dialog.locator(".error")).to_contain_text("not sent to another address")
            user.fill(Source=shown.replace("mian", "main"))
            user.press("Test connection")
            user.submit()
            expect(user.canvas).to_be_visible()
            assert site.cameras()[user.look]["shapes"]["lines"] == {"gate": GATE}
            assert "hunter2" not in page.content()
            user.leave()


def test_a_filter_is_set_and_what_it_rejects_is_shown(site, user, standing):
    site.add("door", standing, detect_every=5)
    page = user.watch("door")
    user.hit(page.get_by_label("Show rejected detections"))
    expect(page.get_by_text("0 rejected")).to_be_visible()
    user.press("Settings")
    user.unfold("Filters")
    user.fill(**{"Least height": "tall"})
    user.press("Save")
    expect(user.dialog.locator(".error")).to_contain_text("min_size")
    user.submit(**{"Least height": "30%"})
    expect(page.get_by_text("1 rejected")).to_be_visible()
    reasons = {
        each["label"]: each["reason"] for each in site.api("GET", "detections", camera="door")["detections"]
    }
    assert reasons == {"red": None, "blue": "min_size"}
    assert site.api("GET", "settings", camera="door")["settings"]["detect_every"] == 5


def test_the_ground_is_set_by_pointing(site, user, standing):
    site.add("door", standing)
    user.watch("door")
    user.press("Set ground")
    user.point_at((0.1, 0.3), (0.9, 0.3), (0.9, 0.9), (0.1, 0.9))
    user.submit(**{"Metres from 1 to 2": 8, "Metres from 2 to 3": 6})

    def position():
        objects = (site.api("GET", "picture", camera="door") or {"message": {"objects": []}})["message"][
            "objects"
        ]
        return next((each.get("position") for each in objects if each["label"] == "red"), None)

    # The red patch stands at (170, 220) of 640 by 360.
    assert wait_for(position) == pytest.approx([10 * (170 / 640 - 0.1), 10 * (220 / 360 - 0.3)], abs=0.15)
