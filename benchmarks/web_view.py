"""Times the web view in a real browser: opening each screen of a large site, and showing that it is not live.

The site has 100 small, still cameras. Its history has a month of counts, and a million events and two million
tracks of yesterday. The browser shares the machine with the pipeline. Needs `scripts/setup dev`.
"""

import argparse
import functools
import signal
import statistics
import time
from datetime import UTC, datetime, timedelta

import numpy as np

from benchmarks.history_report import CROSSINGS, LINES, fill
from benchmarks.rig import patch_rig
from tests.support.browser import User, Windows, chromium
from tests.support.patches import picture, write_clip
from tests.support.servers import wait_for
from tests.support.web import Site
from tracklane.pipeline.outputs.history.database import History

_ALL_SHOW = "selectors => selectors.every((each) => document.querySelector(each))"


def still_picture(frame):
    """Each keyframe has its own faint noise, or the camera would count as frozen."""
    pixels = picture(0)
    return pixels ^ np.random.default_rng(frame // 4).integers(0, 4, pixels.shape, np.uint8)


def seconds_until(page, action, *selectors):
    began = time.perf_counter()
    action()
    page.wait_for_function(_ALL_SHOW, arg=selectors, polling=20, timeout=60_000)
    return time.perf_counter() - began


def show(title, seconds):
    print(f"{title:28} median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s", flush=True)


def time_screens(browser, site, rounds):
    """Times each screen as a first visit with nothing cached, and then as reached from another screen."""
    day = f"{datetime.now(UTC) - timedelta(hours=12 + time.gmtime().tm_hour):%Y-%m-%d}"
    month = f"from={datetime.now(UTC) - timedelta(days=29):%Y-%m-%d}&every=1d"
    for title, address, *selectors in (
        ("Live", "", ".tile", ".event", ".chips b"),
        ("Live, with a picture", "", ".tile canvas[data-frame]"),
        ("Review of the site", f"view=review&day={day}", ".track svg", "button.event"),
        ("Review of a rare class", f"view=review&day={day}&label=bus", ".events p.faint:not(:empty)"),
        ("Counts of 30 days", f"view=counts&{month}", "#totals"),
        ("One camera's charts", f"view=counts&{month}&camera=camera 0", ".counted canvas"),
    ):
        first, later = [], []
        for _ in range(rounds):
            with Windows(browser) as windows, User(windows, site, "desktop-light") as user:
                go = functools.partial(user.page.goto, f"{site.url}/#{address}")
                first.append(seconds_until(user.page, go, *selectors))
                user.open(view="alerts").wait_for_timeout(2000)
                later.append(seconds_until(user.page, go, *selectors))
        show(title, first)
        show("  from another screen", later)


def send(processes, number):
    for process in processes:
        process.send_signal(number)


def time_faults(browser, site, rounds):
    with Windows(browser) as windows, User(windows, site, "desktop-light") as user:
        page = user.open()
        for title, processes in (
            ("Hung trackers show", site.run.workers("tracker")),
            ("Hung decoders show", site.run.workers("decoder")),
            ("A hung server shows", [site.run.process]),
        ):
            seconds = []
            for _ in range(rounds):
                seconds_until(page, lambda: None, "#banner:empty", ".tile:first-child .screen:not(.stale)")
                page.wait_for_timeout(2300)
                try:
                    pause = functools.partial(send, processes, signal.SIGSTOP)
                    shown = "#banner:not(:empty)", ".tile:first-child .stale .notice b"
                    seconds.append(seconds_until(page, pause, *shown))
                finally:
                    send(processes, signal.SIGCONT)
            show(title, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=100)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with patch_rig() as (folder, model, _), chromium() as browser:
        with History(str(folder / "history.sqlite")) as history:
            busy = -(-arguments.events // CROSSINGS)
            days = {"days": 30, "quarter_days": 30, "event_days": 1}
            fill(history, argparse.Namespace(cameras=arguments.cameras, event_cameras=busy, **days))
        clip = write_clip(folder / "still.mp4", 40, size=(180, 320), draw=still_picture, rate=2, g="4")
        camera = {
            "source": str(clip),
            "loop": True,
            "lines": {n: list(map(list, p)) for n, p in LINES.lines.items()},
        }
        cameras = {f"camera {number}": dict(camera) for number in range(arguments.cameras)}
        with Site(folder, argparse.Namespace(folder=model), cameras=cameras) as site:
            wait_for(lambda: all(each["frames"] > 20 for each in site.cameras().values()), 120)
            time_screens(browser, site, arguments.rounds)
            time_faults(browser, site, arguments.rounds)


if __name__ == "__main__":
    main()
