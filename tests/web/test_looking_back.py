"""The screens that show the history: timelines, events, charts, routes, the heat map and CSV."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.commands import tracklane
from tests.support.history import DAY, FakeRun, store
from tests.support.web import ZONE, ZONE_VARIABLE, Site
from tracklane.pipeline.domain.journal import TrackPath
from tracklane.pipeline.domain.paths import PathPoint, pack_path
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.outputs.history.database import History

HOUR = 3600
THAT_DAY = datetime.now(ZONE).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=100)
DATE, NEXT_DATE = (f"{THAT_DAY + timedelta(days=days):%Y-%m-%d}" for days in (0, 1))
EIGHT = round(THAT_DAY.timestamp()) + 8 * HOUR
SHAPES = Shapes({"gate": ((0.5, 0), (0.5, 1)), "exit": ((0.8, 0), (0.8, 1))})


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, patch_model):
    """Its history has a day on which "door" was watched from 8 to 9 and from 10 to 11, and the day after.

    Sixty people went in at "gate" in the first hour. In the second, a car went on from there to "exit".
    No test here may add a camera, whose video would change what the others see.
    """
    folder, run = tmp_path_factory.mktemp("site"), FakeRun(EIGHT, shapes=SHAPES)
    people = [run.event(EIGHT + 60 * minute, id=minute + 1) for minute in range(60)]
    ten, car = EIGHT + 2 * HOUR, {"id": 99, "label": "car"}
    drive = [run.event(ten, **car), run.event(ten + 5, name="exit", direction="out", **car)]
    drive.append(run.event(ten + 9, "track_ended", **car))
    path = TrackPath(99, ten, ten + 9, pack_path([PathPoint(ten, 0.1, 0.5), PathPoint(ten + 9, 0.9, 0.5)]))
    with History(str(folder / "history.sqlite")) as history:
        store(history, run.entry(EIGHT, EIGHT + HOUR, events=people))
        store(history, run.entry(ten, ten + HOUR, events=drive, paths=[path]))
        later = [run.event(EIGHT + DAY, id=each) for each in (101, 102, 103)]
        store(history, run.entry(EIGHT + DAY, EIGHT + DAY + HOUR, events=later))
        store(history, FakeRun(EIGHT).entry(EIGHT, EIGHT + HOUR, [EIGHT + 30]), camera="yard")
    with Site(folder, patch_model) as started:
        yield started


@pytest.fixture(scope="module")
def printed_csv(shared_site):
    options = "--since", DATE, "--every", "1d", "--camera", "door", "--csv"
    return tracklane("report", shared_site.folder, *options, env={"TZ": ZONE_VARIABLE}).stdout


def choose(page, **choices):
    for label, value in choices.items():
        page.get_by_label(label, exact=True).select_option(value)


def test_events_are_found_by_day_camera_shape_and_time(user):
    page = user.open(view="review")
    events = page.locator(".event")
    user.press(f"Go to {NEXT_DATE}")
    expect(events.filter(has_text="went in")).to_have_count(3)
    user.press("Day before")
    expect(events.first).to_contain_text("10:00:05car 99 went out at exitdoor (removed)")
    expect(page.locator(".event.trouble")).to_contain_text("Not watched for 60 min")
    expect(page.locator(".track h3")).to_have_text(["Whole site", "door", "yard"])
    expect(page.locator(".track", has_text="door")).to_contain_text("2 outages")
    expect(events).to_have_count(40)
    user.press("Show older")
    expect(events).to_have_count(64)
    expect(user.button("Show older")).to_have_count(0)

    choose(page, Camera="yard")
    expect(events).to_have_text(["08:00:30person 1 went in at gateyard (removed)"])
    choose(page, **{"Camera": "door", "Line or zone": "exit"})
    page.reload()
    expect(events).to_have_count(1)
    choose(page, **{"Line or zone": "gate"})
    timeline = page.get_by_role("slider", name="Timeline of door")
    user.hit(timeline, position={"x": timeline.bounding_box()["width"] * 8.375 / 24, "y": 20})
    expect(events.first).to_contain_text("08:29:00")
    timeline.press("ArrowLeft")
    expect(events.first).to_contain_text("08:14:00")
    user.hit(events.first)
    expect(user.dialog).to_contain_text(f"door, {DATE} at 08:14:00This event has no snapshot or clip.")

    user.open(view="review", day=DATE, label="car")
    expect(events).to_have_count(2)


def test_counts_have_charts_routes_a_heat_map_and_the_reports_csv(user, printed_csv):
    page = user.open(view="counts", **{"from": DATE, "to": DATE})
    expect(page.locator("#totals tr", has_text="doorgate").locator(".number")).to_have_text(
        ["61", "0", "12%"]
    )
    user.hit(page.get_by_role("link", name="door").first)
    gate = page.locator(".counted", has_text="gate")
    expect(gate.locator("canvas")).to_be_visible()
    user.hit(gate.get_by_text("As a table"))
    hours = [f"{DATE} 08:00600100%", f"{DATE} 09:000%", f"{DATE} 10:0010100%"]
    expect(gate.locator("tr:has(td)")).to_contain_text(hours)
    expect(page.get_by_role("region", name="Routes").locator("td")).to_have_text(["gate", "exit", "car", "1"])
    expect(page.get_by_alt_text("Where the tracks went")).not_to_have_js_property("naturalWidth", 0)

    page.get_by_label("To", exact=True).fill(NEXT_DATE)
    choose(page, By="1d")
    expect(gate.locator(".figures")).to_contain_text("64 in")
    with page.expect_download() as download:
        user.hit(page.get_by_role("link", name="Download CSV"))
    assert Path(download.value.path()).read_text() == printed_csv and printed_csv.count("\n") > 4
