"""Attributes and "Find similar", in the page and the API."""

from datetime import datetime, timedelta

import cv2
import pytest
from playwright.sync_api import expect

from tests.support.alerts import event_ids, publish
from tests.support.crop_models import write_colour_classifier
from tests.support.history import DAY, FakeRun, crop_of, store
from tests.support.patches import picture
from tests.support.servers import wait_for
from tests.support.web import GATE, TOKEN, VIEW_TOKEN, ZONE, Site, call
from tests.support.webhooks import Webhook
from tracklane.pipeline.domain.messages import Attribute
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.web.server import Monitor

TEXT = "<img src=x onerror=window.hacked=1>"
THAT_DAY = datetime.now(ZONE).replace(hour=8, minute=0, second=0, microsecond=0) - timedelta(days=5)
DATE, NEXT_DATE = (f"{THAT_DAY + timedelta(days=days):%Y-%m-%d}" for days in (0, 1))
EIGHT = round(THAT_DAY.timestamp())
WANTED = {"camera": "porch", "run": FakeRun(EIGHT).name, "id": 1}
JPEG = cv2.imencode(".jpg", picture(0)[60:188, 110:174])[1].tobytes()


def store_tracks(history, camera, time, vectors):
    """Stores tracks that cross a line a minute apart, from `time` on."""
    run, attributes = FakeRun(time), {"text": Attribute(TEXT, 0.5)}
    times = {track: time + 60 * index for index, track in enumerate(vectors)}
    events = [
        run.event(at + delay, kind, id=track, label="person", attributes=attributes)
        for track, at in times.items()
        for delay, kind in enumerate(("line_crossed", "track_ended"))
    ]
    crops = [crop_of(track, vectors[track], at, picture=JPEG) for track, at in times.items()]
    store(history, run.entry(time, time + 3600, events=events, appearances=crops), camera=camera)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, patch_model):
    """Its defaults have a function. In its history, 3 on "yard" looks most like 1 on "porch"."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "own.py").write_text(f"def read(crops):\n    return [{TEXT!r}] * len(crops)\n")
    write_colour_classifier(folder / "colours")
    with History(str(folder / "history.sqlite")) as history:
        store_tracks(history, "porch", EIGHT, {1: [1, 0], 2: [1, 1]})
        store_tracks(history, "yard", EIGHT + DAY, {3: [9, 1], 4: [0, 1], 5: [-1, 1], 6: [-1, 0]})
    defaults = {"attributes": {"text": {"function": "own.py:read"}}}
    with Site(folder, patch_model, defaults=defaults) as started:
        yield started


@pytest.fixture
def attributes(site):
    """The defaults' function, and a classifier."""
    return site.api("GET", "settings")["defaults"]["attributes"] | {
        "colour": {"model": str(site.folder / "colours")}
    }


def record_labels(page):
    page.add_init_script(
        "window.labels = new Set(); CanvasRenderingContext2D.prototype.fillText = (text) => labels.add(text)"
    )


def test_attributes_show_as_text_and_a_live_object_is_found_again(site, users, standing, attributes):
    site.add("door", standing, classes=["blue"], attributes=attributes, search=True)
    wait_for(
        lambda: all(name in str(site.api("GET", "picture", camera="door")) for name in ("'text'", "'colour'"))
    )
    site.api("PUT", "zones", [*GATE, [0, 1], [0, 0]], camera="door", name="hall")
    for user in users:
        record_labels(user.page)
        page = user.watch("door")
        page.wait_for_function(
            "() => [...labels].some((each) => /\\d, (text: <img|colour: blue)/.test(each))"
        )
        row = page.locator("button.event", has_text="entered hall").first
        expect(row).to_contain_text(f"text: {TEXT}")
        user.hit(row)
        expect(user.dialog.locator("dl")).to_contain_text("colourblue")
        expect(user.dialog.locator("dl")).to_contain_text(f"text{TEXT}")
        user.check_layout()
        user.leave()

    entered = site.api("GET", "history/events", camera="door", type="zone_entered")["events"][0]
    track = {key: entered[key] for key in WANTED}
    wait_for(lambda: site.call("GET", "history/crop", **track)[0] == 200)
    assert "not described with the same" in str(site.api("GET", "history/similar", **track)["notes"])


def test_find_similar_ranks_candidates_that_lead_to_their_time(user):
    page = user.open(view="review", day=DATE, camera="porch")
    user.hit(page.locator(".event", has_text="person 1 went in"))
    user.hit(user.dialog.get_by_role("link", name="Find similar"))
    candidates = page.locator(".candidates a")
    expect(candidates.locator("h3")).to_have_text([f"person {number}" for number in (3, 2, 4, 5, 6)])
    expect(candidates.first).to_contain_text(f"text: {TEXT}yard{NEXT_DATE} 08:00:00likeness 0.99")
    expect(page.locator("main")).to_contain_text("These are candidates")
    for image in page.get_by_alt_text("The object that is looked for"), candidates.first.locator("img"):
        expect(image).to_have_js_property("naturalWidth", 64)
    user.check_layout()

    user.hit(candidates.first)
    expect(page.locator(".event.marked .what")).to_contain_text(["person 3 is gone", "person 3 went in"])
    expect(page.locator(".event", has_text="person 6")).to_have_count(0)
    expect(page.get_by_role("slider", name="Timeline of yard").locator(".chosen")).to_have_attribute(
        "x", "32"
    )
    page.go_back()
    expect(candidates).to_have_count(5)
    page.get_by_label("Camera", exact=True).select_option("porch")
    expect(candidates.locator("h3")).to_have_text(["person 2"])
    user.open(view="similar", **WANTED | {"id": 99})
    expect(page.get_by_role("alert").first).to_contain_text("was not stored")


def test_crops_need_a_token_and_are_hidden_once_their_camera_blurs(site, standing):
    def crops():
        reply = site.call("GET", "history/similar", token=VIEW_TOKEN, **WANTED)[1]
        return reply["crop"], {(each["camera"], each["crop"]) for each in reply["matches"]}

    for path in "history/similar", "history/crop":
        assert site.call("GET", path, token="", **WANTED)[0] == 401
        for mistake in {"id": "1e3"}, {"id": "9" * 30}, {"run": "\0"}, {"camera": ""}:
            assert site.call("GET", path, **WANTED | mistake)[0] == 400
    assert site.call("GET", "history/crop", token=VIEW_TOKEN, **WANTED) == (200, JPEG)
    assert crops() == (True, {("porch", True), ("yard", True)})

    site.api(
        "POST",
        "cameras",
        {"name": "porch", "source": str(standing), "loop": True, "evidence": {"blur": "red"}},
    )
    assert site.call("GET", "history/crop", **WANTED)[0] == 404
    assert crops() == (False, {("porch", False), ("yard", True)})
    status, reply = site.call("GET", "history/similar", **WANTED | {"id": 99})
    assert status == 404 and "Search is off for porch" in reply["error"]


def test_the_form_changes_models_and_search_and_keeps_the_rest(site, user, standing, attributes):
    def saved():
        settings = site.api("GET", "settings", camera="door")["settings"]
        return settings["attributes"], settings["search"]

    def edit():
        user.press("Settings")
        return user.unfold("Attributes and search")

    search = {"classes": ["red"]}
    site.api("POST", "cameras", {"name": "door", "source": str(standing), "loop": True, "search": search})
    user.open(camera="door")
    expect(edit()).to_contain_text("own.py:read, which cannot be changed here")
    user.press("Add attribute")
    user.fill(Attribute="colour")
    user.press("Save")
    expect(user.dialog.locator(".error")).to_contain_text("a name and a classifier")
    user.check_layout()
    user.submit(Classifier=attributes["colour"]["model"])
    assert saved() == (attributes, search)

    user.press("Settings")
    user.unfold("Filters")
    user.submit(**{"Lowest score": 0.6})
    assert saved() == (attributes, search)

    user.hit(edit().get_by_label("Let objects be found again"))
    user.press("Remove attribute")
    user.submit()
    assert saved() == ({"text": attributes["text"]}, False)


def test_an_alert_asks_for_attributes(site, users, standing, attributes):
    site.add("door", standing, attributes=attributes)
    wait_for(lambda: site.api("GET", "attributes") == {"text": None, "colour": ["blue", "green", "red"]})
    with Webhook() as webhook:
        rule = {"to": webhook.url, "when": {"attributes": {"color": "red"}}}
        status, reply = site.call("POST", "alerts", rule, name="typo")
        assert status == 400 and "Did you mean 'colour'" in reply["error"]
        for user in users:
            page = user.open(view="alerts")
            user.press("Add alert")
            user.tick("colour", "red")
            user.submit(**{"Name": user.look, "Send to": webhook.url, "text": "007\nA, B"})
            user.press(f"Edit {user.look}")
            user.submit()
            card = page.locator("#alerts .card", has_text=user.look)
            expect(card).to_contain_text("with text: 007, a, b · with colour: red")
            user.leave()

        def entering(**values):
            known = {name: Attribute(value, 1) for name, value in values.items()}
            return publish(site.redis(), camera="door", label="red", name="hall", attributes=known)

        entering(colour="red")
        entering(colour="blue", text="007")
        wanted = entering(colour="Red", text="A, B")
        wait_for(lambda: event_ids(webhook).count(wanted) >= len(users))
        assert set(event_ids(webhook)) == {wanted}


@pytest.mark.parametrize("token", [TOKEN, None])
def test_no_request_sets_a_function(client, standing, tmp_path, token):
    (tmp_path / "own.py").write_text("open(__file__ + '.ran', 'w')\nread = len")
    monitor, function = Monitor("127.0.0.1", 0, token), f"{tmp_path}/own.py:read"
    monitor.servers = Servers(client, client)

    def send(method, path, body=None, **query):
        return call(f"{monitor.url}/api/{path}", method, body, {"Authorization": f"Bearer {token}"}, **query)

    source = {"source": str(standing), "loop": True}
    assert send("POST", "cameras", {"name": "door", **source})[0] == 201
    for settings in (
        {"attributes": {"a": {"function": function}}},
        {"ATTRIBUTES": {"a": {"Function": "own.py:read", "model": None}}},
        {"attributes": {"a": {"function": "os:system"}}},
        {"attributes": {"a": {"model": f"function:{function}"}}},
        {"attributes": {"a": f" Function:{function}"}},
        {"search": {"model": f"function:{function}"}},
        {"Model": f"function:{function}"},
    ):
        for status, reply in (
            send("POST", "cameras", {"name": "new", **source, **settings}),
            send("PATCH", "cameras", settings, camera="door"),
            send("POST", "probe", source | settings),
            send("POST", "probe", settings, camera="door"),
        ):
            assert status == 403 and "configuration file" in reply["error"], settings
    assert len(send("GET", "cameras")[1]) == 1 and not (tmp_path / "own.py.ran").exists()
    assert send("GET", "settings", camera="door")[1]["settings"] == source


def test_a_function_that_a_camera_has_cannot_be_changed_or_copied(site, standing, attributes):
    site.api(
        "POST", "cameras", {"name": "door", "source": str(standing), "loop": True, "attributes": attributes}
    )
    text = attributes["text"]
    other = {"function": text["function"].replace(":read", ":other")}
    for changed in {"text": other}, {"text": text | {"classes": ["red"]}}, {"text": text, "copy": text}:
        assert site.call("PATCH", "cameras", {"attributes": changed}, camera="door")[0] == 403
    site.api("PATCH", "cameras", {"attributes": {}}, camera="door")
    assert site.call("PATCH", "cameras", {"attributes": attributes}, camera="door")[0] == 403
