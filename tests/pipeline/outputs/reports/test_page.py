"""The page of `report --html`, in a real browser."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.browser import chromium
from tests.support.history import NOON, FakeRun, store
from tracklane.cli.report import report
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.paths import PathPoint, pack_path
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.outputs.reports.heat_map import heat_map

HOUR = 3600
NAME = '<img src=x onerror="window.hacked=1">&'


def write_page(*options):
    arguments = ["history.sqlite", "--tz", "UTC", "--html", "page.html", *options]
    assert CliRunner().invoke(report, arguments, catch_exceptions=False).exit_code == 0


@pytest.fixture(autouse=True)
def two_hours_and_an_outage():
    run = FakeRun(shapes=Shapes({NAME: ((0.5, 0), (0.5, 1)), "exit": ((0.8, 0), (0.8, 1))}))
    route = [run.event(NOON + 5, name=NAME), run.event(NOON + 8, name="exit", direction="out")]
    later = [run.event(NOON + 2 * HOUR + second, name=NAME, id=second) for second in (2, 3)]
    with History("history.sqlite") as history:
        store(history, run.entry(NOON, NOON + HOUR, events=route), camera=NAME)
        store(history, run.entry(NOON + 2 * HOUR, NOON + 3 * HOUR, events=later), camera=NAME)


def test_the_page_shows_counts_an_outage_and_routes_without_any_request():
    cv2.imwrite("view.png", np.full((300, 200, 3), 90, np.uint8))
    write_page("--every", "1h", "--picture", "view.png")
    with chromium() as browser:
        page = browser.new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("page.html").absolute().as_uri())
        assert page.locator("#totals td").all_inner_texts()[:5] == [NAME, NAME, "3", "0", "67%"]
        assert page.locator(".chart").first.locator("title").all_text_contents() == [
            "2026-01-01 12:00: 1 in, 0 out, 100% watched",
            "2026-01-01 13:00: no video",
            "2026-01-01 14:00: 2 in, 0 out, 100% watched",
        ]
        assert page.locator(".study td").all_inner_texts() == [NAME, "exit", "person", "1"]
        box = page.locator(".picture").bounding_box()
        assert box["width"] / box["height"] == pytest.approx(2 / 3, abs=0.01)
        assert page.evaluate("window.hacked") is None
    assert [url for url in requests if not url.startswith("data:")] == [address]


def test_a_camera_that_began_within_an_hour_was_watched_all_the_time():
    with History("history.sqlite") as history:
        began = NOON + 40 * 60
        store(history, FakeRun(began).entry(began, NOON + HOUR, [began + 30]), camera="late")
    write_page("--camera", "late")
    assert re.findall(r'<td class="n">(\d+)%', Path("page.html").read_text()) == ["100"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--picture", "history.sqlite"], "is not a picture"),
        (["--picture", "dor=view.png"], "no camera named 'dor'"),
        (["--every", "1s"], "at most 2,000 intervals"),
    ],
)
def test_a_page_that_cannot_be_made_names_the_cause(options, cause):
    with pytest.raises(UserError, match=cause):
        write_page(*options)
    assert not Path("page.html").exists()


def test_the_heat_map_follows_each_path_and_does_not_join_them():
    paths = [pack_path([PathPoint(0, 0.1, y), PathPoint(1, 0.9, y)]) for y in (0.25, 0.75, 0.75, 0.75)]
    picture = heat_map(paths)
    rare, between, busy = (picture[round(255 * y), 128] for y in (0.25, 0.5, 0.75))
    assert between[3] == 0 < rare[3] and rare[:3].sum() < busy[:3].sum()
