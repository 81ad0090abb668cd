"""The form for the token, the link that holds it, and the token that can only look."""

import flask
import pytest
from playwright.sync_api import expect

from tests.support.browser import LOOKS, User
from tests.support.web import GATE, TOKEN, VIEW_TOKEN, call
from tracklane.engines.errors import UserError
from tracklane.pipeline.web.api import add_api
from tracklane.pipeline.web.server import Monitor


@pytest.fixture(params=LOOKS)
def stranger(request, windows, site):
    with User(windows, site, request.param, token=None) as opened:
        yield opened


def test_the_form_refuses_a_wrong_token_and_takes_the_right_one(site, stranger):
    page = stranger.page
    assert page.goto(f"{site.url}/#view=alerts").status == 401
    for token in "wrong", f" {TOKEN} ":
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type(token)
        stranger.hit(page.get_by_role("button", name="Sign in"))
        if token == "wrong":
            expect(page.get_by_role("alert")).to_have_text(
                "That token is not right. Check it, and try again."
            )
            expect(page.get_by_role("alert")).to_have_css("font-size", "14px")
    expect(stranger.button("Add camera")).to_be_visible()
    stranger.hit(page.get_by_role("button", name="Sign out"))
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.request.get(f"{site.url}/api/cameras").status == 401


def test_a_link_works_with_a_plus_in_its_token(site, stranger):
    for typed in TOKEN, "open%2Bsesame%2F%3D":
        stranger.page.context.clear_cookies()
        stranger.page.goto(f"{site.url}/?token={typed}")
        expect(stranger.button("Add camera")).to_be_visible()
        assert "token" not in stranger.page.url


def test_the_view_token_shows_the_cameras_and_no_way_to_change_them(site, stranger, standing):
    site.add("door", standing, lines={"gate": GATE})
    stranger.page.goto(f"{site.url}/?token={VIEW_TOKEN}")
    page = stranger.watch("door")
    expect(page.locator("#shapes .lines")).to_contain_text("0 in")
    expect(page.locator("nav a").filter(visible=True)).to_have_text(["Live", "Review", "Counts"])
    assert not page.locator("main button:not(.event)").filter(visible=True).count()
    assert standing.name not in page.content()


def test_the_view_token_is_refused_every_change_and_every_setting(site, standing):
    site.add("door", standing)
    add_api(app := flask.Flask(__name__, static_folder=None), None)
    changes = [
        (method, rule.rule.removeprefix("/api/").split("<")[0] + ("lines" if "<" in rule.rule else ""))
        for rule in app.url_map.iter_rules()
        for method in rule.methods - {"GET", "HEAD", "OPTIONS"}
    ]
    assert len(changes) > 10
    for method, path in [*changes, ("GET", "settings"), ("GET", "alerts")]:
        assert site.call(method, path, {}, VIEW_TOKEN, camera="door")[0] == 403, path
    assert site.call("GET", "cameras", token=VIEW_TOKEN)[1][0]["source"] is None


def test_a_view_token_never_leaves_the_rest_open():
    monitor = Monitor("127.0.0.1", 0, None, "look")
    assert "?token=" in monitor.view_url and call(f"{monitor.url}/api/cameras")[0] == 401
    with pytest.raises(UserError, match="must differ"):
        Monitor("127.0.0.1", 0, "same", "same ")
