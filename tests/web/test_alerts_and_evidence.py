"""Setting up alerts and evidence in the page, trying them, and opening an event's snapshot and clip."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import User
from tests.support.patches import HEIGHT, WIDTH
from tests.support.servers import wait_for
from tests.support.web import GATE
from tests.support.webhooks import Webhook


def test_an_alert_is_made_tested_changed_and_removed(site, users, one_way):
    site.add("door", one_way, lines={"gate": GATE}, detect_every=1)
    with Webhook() as webhook:

        def sent(user):
            return [each for each in webhook.requests if each.path == f"/{user.look}/hunter2"]

        for user in users:
            page = user.open(view="alerts")
            user.press("Add alert")
            user.fill(**{"Name": user.look, "Send to": f"{webhook.url}/{user.look}/hunter2"})
            for label in "Zone entered", "Line crossed":
                user.hit(user.dialog.get_by_label(label))
            user.tick("Cameras", "door")
            webhook.answer = lambda event: 503 if event["type"] == "test" else 204
            user.press("Send test")
            expect(user.dialog).to_contain_text("not delivered, since it answers 503")
            user.submit()
            webhook.answer = lambda _: 204

        for user in users:
            card = user.page.locator("#alerts .card", has_text=user.look)
            expect(card).to_contain_text("Line crossed · on door")
            wait_for(lambda user=user: b"line_crossed" in sent(user)[-1].body)
            user.press(f"Edit {user.look}")
            user.unfold("More")
            user.submit(**{"Least time between alerts": "5m", "Secret that signs webhooks": "s3cr3t"})
            expect(card).to_contain_text("at most every 5 min")
            user.press(f"Test {user.look}")
            expect(user.dialog).to_contain_text("Webhook (http): delivered.")
            assert any("webhook-signature" in each.headers for each in sent(user))
            user.press("Close")
            assert not any(secret in str(site.api("GET", "alerts")) for secret in ("hunter2", "s3cr3t"))
            user.press(f"Remove {user.look}")
            user.submit("Remove")
        expect(page.get_by_text("No alerts yet")).to_be_visible()


def test_a_button_stays_with_its_alert_when_another_is_removed(site, windows):
    with Webhook() as webhook, User(windows, site, "desktop-light") as user:
        for name in "abc":
            site.api("POST", "alerts", {"when": {"type": "zone_left"}, "to": [webhook.url]}, name=name)
        page = user.open(view="alerts")
        user.button("Remove b").focus()
        site.api("DELETE", "alerts", name="a")
        expect(page.locator("#alerts .card")).to_have_count(2)
        expect(user.button("Remove b")).to_be_focused()


def test_evidence_is_switched_on_tried_and_opened(site, users, one_way):
    for user in users:
        site.add(user.look, one_way, lines={"gate": GATE}, detect_every=2)
        user.open(camera=user.look)
        user.press("Settings")
        user.unfold("Snapshots and clips")
        user.press("Test snapshot")
        expect(user.dialog).to_contain_text("No video is being kept for evidence yet")
        for label in "Store a snapshot", "Store a clip":
            user.hit(user.dialog.get_by_label(label))
        user.submit(**{"Seconds before": 0.2, "Seconds after": 0.2})
        user.open(view="alerts")

    for user in users:
        wait_for(
            lambda user=user: any(
                each["clip"] and each["size"]
                for each in site.api("GET", "history/events", camera=user.look)["events"]
            )
        )
        page = user.open(view="review", camera=user.look)
        user.hit(page.locator(".event:has(.clip img)").last)
        snapshot = user.dialog.get_by_alt_text("The snapshot of the event")
        expect(snapshot).to_have_js_property("naturalWidth", WIDTH)
        whole, mark = snapshot.bounding_box(), user.dialog.locator(".mark").bounding_box()
        assert (mark["y"] - whole["y"]) / whole["height"] == pytest.approx(60 / HEIGHT, abs=0.03)
        assert 0.25 < (mark["x"] + mark["width"] / 2 - whole["x"]) / whole["width"] <= 0.5
        user.press("Play clip")
        page.wait_for_function("() => document.querySelector('video').currentTime > 0")
        user.press("Close")

        user.open(camera=user.look)
        user.press("Settings")
        user.unfold("Snapshots and clips")
        user.press("Test snapshot")
        expect(user.dialog.get_by_alt_text("A test snapshot")).to_have_js_property("naturalWidth", WIDTH)
        user.press("Test clip")
        expect(user.dialog.locator("video")).to_have_js_property("videoWidth", WIDTH)
        user.leave()
        site.api("DELETE", "cameras", camera=user.look)
