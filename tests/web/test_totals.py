"""The totals and the recent events that the page shows of live cameras."""

import csv
import io
import math
import re
import time
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.commands import tracklane
from tests.support.history import FakeRun, publish_entry, store
from tests.support.servers import wait_for
from tests.support.web import GATE, ZONE, ZONE_VARIABLE, Site
from tracklane.pipeline.outputs.history.database import History


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, patch_model):
    """Its history has seven crossings at "door" just before the site's midnight, and two just after."""
    folder = tmp_path_factory.mktemp("site")
    midnight = round(datetime.now(ZONE).replace(hour=0, minute=0, second=0, microsecond=0).timestamp())
    with History(str(folder / "history.sqlite")) as history:
        times = [midnight + second + 0.5 for second in range(-7, 2)]
        store(history, FakeRun(midnight - 60).entry(midnight - 60, midnight + 60, times))
    with Site(folder, patch_model) as started:
        yield started


def let_cross(site, name, at_least, one_way, standing):
    """Shows a camera objects that go one way, until some have crossed. Returns how many did."""
    before = len(site.crossings(name))
    site.api("PATCH", "cameras", {"source": str(one_way)}, camera=name)
    wait_for(lambda: len(site.crossings(name)) >= before + at_least)
    site.api("PATCH", "cameras", {"source": str(standing)}, camera=name)
    frames = site.cameras()[name]["frames"]
    wait_for(lambda: site.cameras()[name]["frames"] > frames + 8)
    return len(site.crossings(name)) - before


def reported_today(site):
    """The report's counts in and out, by the name of the line."""
    options = "--since", "today", "--every", "1d", "--csv", "--camera", "door"
    done = tracklane("report", site.folder, *options, env={"TZ": ZONE_VARIABLE})
    totals = {}
    for row in csv.DictReader(io.StringIO(done.stdout)):
        inward, outward = totals.get(row["name"], (0, 0))
        totals[row["name"]] = inward + int(row["in"] or 0), outward + int(row["out"] or 0)
    return totals


def test_totals_are_todays_and_equal_the_report_also_after_a_flip(site, users, one_way, standing):
    site.add("door", standing, lines={"gate": GATE}, detect_every=1)
    before = 2 + let_cross(site, "door", 2, one_way, standing)
    for user in users:
        page = user.open()
        expect(page.locator("#summary")).to_contain_text("today, since midnight SITE")
        expect(page.locator(".chips .lines")).to_have_text(f"gate {before} in 0 out")
        user.watch("door")
        expect(page.locator("#shapes .lines .total")).to_have_text(f"{before} in 0 out")

    users[-1].press("Flip gate")
    expect(users[-1].toast).to_contain_text("Flipped gate")
    after = let_cross(site, "door", 1, one_way, standing)
    for user in users:
        expect(user.page.locator("#shapes .lines .total")).to_have_text(f"0 in {after} out")
        expect(user.page.locator(".former")).to_contain_text(f"gate counted {before} in 0 out")
    assert site.cameras()["door"]["lines"] == {"gate": {"red": {"in": 0, "out": after}}}
    wait_for(lambda: reported_today(site) == {"gate": (0, after), "gate (former 1)": (before, 0)})

    # Removing a line keeps its counts, as the question says, and the next of its name starts from nothing.
    users[0].press("Remove gate")
    expect(users[0].dialog).to_contain_text(
        "stays in the history. Another line of this name is counted apart"
    )
    users[0].submit("Remove")
    site.api("PUT", "lines", [[0.6, 0], [0.6, 1]], camera="door", name="gate")
    for user in users:
        expect(user.page.locator("#shapes .lines .total")).to_have_text("0 in 0 out")
        expect(user.page.locator(".former")).to_have_count(2)
    formers = {"gate (former 1)": (before, 0), "gate (former 2)": (0, after)}
    wait_for(lambda: reported_today(site) == {"gate": (0, 0), **formers})

    # Drawing shows where objects have gone.
    with users[0].page.expect_response("**/api/history/paths?*") as reply:
        users[0].press("Draw line")
    assert any(path[0][0] > 0.7 and path[-1][0] < 0.3 for path in reply.value.json())


def test_a_new_camera_does_not_show_the_events_of_a_removed_one(site, users, one_way, standing):
    site.add("reused", one_way, lines={"old": GATE}, detect_every=1)
    wait_for(lambda: site.crossings("reused"))
    site.api("DELETE", "cameras", camera="reused")
    site.add("reused", standing, zones={"new": [*GATE, [0, 1], [0, 0]]})
    assert not site.crossings("reused")
    for user in users:
        page = user.watch("reused")
        expect(page.locator(".events")).to_contain_text("entered new")
        expect(page.locator(".events")).not_to_contain_text("at old")
        user.open(view="review", camera="reused", type="line_crossed")
        expect(page.locator(".event").first).to_contain_text("went in at oldreused (removed)")
        user.leave()


def test_the_list_has_events_from_behind_many_tracks_and_of_cameras_off_the_screen(site, users, standing):
    for number in range(7):
        site.api(
            "POST", "cameras", {"name": f"a{number}", "source": str(standing), "loop": True, "max_fps": 2}
        )
    site.add("last", standing, zones={"yard": [*GATE, [0, 1], [0, 0]]})
    wait_for(lambda: "zone_entered" in str(site.api("GET", "events", camera="last")))
    run, now, client = FakeRun(math.ceil(time.time())), time.time(), site.redis()
    tracks = [run.event(now, kind, id=1, label="red") for kind in ("track_started", "track_ended") * 300]
    publish_entry(client, run.entry(now, now, events=tracks), "last")
    for user in users:
        page = user.open()
        expect(page.locator(".tile").last).not_to_be_in_viewport()
        expect(page.locator(".event", has_text="entered yardlast").first).to_be_attached()
        expect(page.get_by_text("None yet")).to_have_count(0)
        expect(page.locator(".event", has_text="is gone")).to_have_count(0)
        user.leave()


def test_a_day_before_a_cameras_first_video_is_not_a_day_of_no_counts(site, users, standing):
    site.add("new", standing)
    for user in users:
        page = user.open(view="review", day=f"{datetime.now(ZONE) - timedelta(days=100):%Y-%m-%d}")
        expect(page.locator(".track", has_text="new").locator("small")).to_have_text("not watched")


def test_rows_do_not_move_under_the_reader(site, user, standing):
    site.add(user.look, standing)
    # A run that began before the camera was added would be that of a removed camera.
    run, client = FakeRun(math.ceil(began := time.time())), site.redis()

    def cross(*ids):
        now = time.time()
        entry = run.entry(began, now, events=[run.event(now, id=each) for each in ids])
        publish_entry(client, entry, user.look)

    cross(1)
    for parameters in {}, {"view": "review"}:
        page = user.open(camera=user.look, **parameters)
        page.evaluate("performance.now = () => 0")  # A reader who touches nothing for a while counts as gone.
        first = page.locator("button.event").first
        user.hit(first)
        expect(user.dialog).to_be_visible()
        text = first.inner_text()
        page.evaluate("performance.now = () => 60_000")
        cross(2)
        expect(waiting := page.locator(".events .primary")).to_be_visible()
        user.submit("Close")
        first.hover()
        place = first.bounding_box()
        cross(3)
        # On a busy machine, the camera's own troubles are new events too.
        expect(waiting).to_have_text(re.compile(r"^([2-9]|\d\d) new$"))
        assert (first.inner_text(), first.bounding_box()) == (text, place)
        while page.locator("button.event").count() < (5 if parameters else 3):
            user.hit(waiting)
        expect(page.locator("button.event")).to_have_count(5 if parameters else 3)
