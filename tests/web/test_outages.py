"""What the page shows when a camera, a worker or the whole product stops."""

import re
import signal
import socket

import pytest
from playwright.sync_api import expect

from tests.support.web import GATE, Site

AGE = r"\d+ (s|min)"
STALE = re.compile(r"\bstale\b")


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, patch_model, standing):
    cameras = {"listed": {"source": str(standing), "loop": True, "zones": {"yard": [*GATE, [0, 1], [0, 0]]}}}
    options = f"given={standing}", "--loop"
    with Site(tmp_path_factory.mktemp("site"), patch_model, *options, cameras=cameras) as started:
        yield started


def expect_live(users):
    for user in users:
        expect(user.page.locator("#banner")).to_be_hidden()
        expect(user.page.locator("#summary")).to_contain_text("2 of 2 live")
        user.page.evaluate("scrollTo(0, 0)")
        expect(user.page.locator(".tile .screen").first).not_to_have_class(STALE)


def expect_not_live(users, cause):
    for user in users:
        page, tile = user.page, user.page.locator(".tile").first
        expect(tile.locator(".notice")).to_contain_text(re.compile(rf"{cause}.*picture is {AGE} old", re.I))
        expect(tile.locator(".state")).not_to_have_text("online")
        expect(tile.locator("canvas")).to_have_css("filter", re.compile("grayscale"))
        expect(page.locator(".chips .zones")).to_contain_text("? inside")
        page.evaluate("scrollTo(0, 1e6)")
        expect(page.locator("#banner")).to_contain_text(re.compile(rf"{cause}.* {AGE}", re.I))
        expect(page.locator("#banner")).to_be_in_viewport(ratio=1)


def test_a_hung_tracker_greys_the_pictures_and_is_named(site, users):
    for user in users:
        user.open()
    expect_live(users)
    tracker = site.run.stage("tracker")
    tracker.send_signal(signal.SIGSTOP)
    try:
        expect_not_live(users, "tracker")
    finally:
        tracker.send_signal(signal.SIGCONT)
    expect_live(users)


def test_a_stop_of_the_product_shows_at_once_and_leaves_a_trace(site, users):
    for user in users:
        user.open()
    expect_live(users)
    status = site.run.stop()
    try:
        assert status == 0
        expect_not_live(users, "Tracklane is not answering")
    finally:
        site.start()
    expect_live(users)
    for user in users:
        expect(user.page.locator(".event.trouble", has_text="Not watched for").first).to_be_visible()
        user.open(view="review", type="outage")
        expect(user.page.locator(".track", has_text="listed")).to_contain_text("outage")
        expect(user.page.locator(".event", has_text="listed").first).to_be_visible()


def test_a_camera_from_a_file_or_the_command_line_cannot_be_removed(site, user):
    for name, origin in ("listed", "a configuration file"), ("given", "the command line"):
        page = user.watch(name)
        expect(page.locator("aside")).to_contain_text(f"This camera comes from {origin}")
        assert not user.button("Remove camera").count() and not user.button("Settings").count()
        for method in "DELETE", "PATCH":
            status, reply = site.call(method, "cameras", {"max_fps": 1}, camera=name)
            assert status == 409 and origin in reply["error"]
    assert site.cameras().keys() == {"listed", "given"}


def test_a_camera_that_is_down_says_why_and_cannot_be_drawn_on(site, user):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        page = user.open()
        user.press("Add camera")
        user.fill(Name="down", Source=f"rtsp://admin:hunter2@127.0.0.1:{closed.getsockname()[1]}/main")
        user.press("Test connection")
        expect(user.dialog.locator(".error")).to_contain_text("No picture came")
        assert "down" not in site.cameras()
        user.submit("Add anyway")
        expect(page.locator("#close-up .notice")).to_contain_text(re.compile("refuse", re.I))
        expect(page.locator("#banner")).to_contain_text("down is not live")
        expect(user.button("Draw line")).to_be_disabled()
        expect(user.button("Draw zone")).to_be_disabled()
        assert "hunter2" not in page.content()
