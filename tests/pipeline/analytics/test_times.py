"""Times in file names, and the intervals of a report through changes of the clocks."""

from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracklane.pipeline.analytics.intervals import Intervals, parse_length
from tracklane.pipeline.video.name_times import time_in_name

MORNING = 1772350200  # 08:30 on 1 March 2026 in Paris
CLOCKS_GO_BACK = 1792890000  # In Paris, on 25 October 2026

pytestmark = pytest.mark.usefixtures("in_paris")


@pytest.mark.parametrize(
    ("name", "later"),
    [
        ("20260301_083000.mp4", 0),
        ("door2-2026-03-01T08-30-07.mkv", 7),
        ("2026-03-01 08.30.00.mov", 0),
        ("Recording 2026-03-01 at 08.30.00 PM.mov", 12 * 3600),
        ("ch01_main_20260301083000_20260301090000.dav", 0),
        ("2026_03_01_08h30.ts", 0),
        ("VID_20260301_083000123.mp4", 0),
        ("20260301T083000Z.mp4", 3600),
        ("2026-03-01T08:30:00+02:00.mp4", -3600),
        ("1772350200.mp4", 0),
        ("clip.mp4", None),
        ("01-03-2026_08-30-00.mp4", None),
        ("20261301_083000.mp4", None),
        ("2026-03-01.mp4", None),
    ],
)
def test_a_time_in_a_name(name, later):
    assert time_in_name(name) == (None if later is None else (MORNING + later,) * 2)


@pytest.mark.parametrize(
    ("text", "seconds"), [("15m", 900), ("15 Mins", 900), ("30s", 30), ("hour", 3600), ("1d", 86400)]
)
def test_lengths(text, seconds):
    assert parse_length(text) == seconds


@pytest.mark.parametrize("text", ["", "15", "7m", "5h", "0m", "2d", "1 month"])
def test_lengths_that_do_not_fit_the_clock(text):
    with pytest.raises(ValueError, match="even part"):
        parse_length(text)


@pytest.mark.parametrize("zone", [None, ZoneInfo("Europe/Paris")])
def test_a_day_of_25_hours(zone):
    days = Intervals(86400, zone)
    start = days.start_of(CLOCKS_GO_BACK)
    assert days.local(start) == datetime.fromisoformat("2026-10-25T00:00+02:00")
    assert list(days.starts(start, start + 25 * 3600)) == [start, start + 25 * 3600]
    assert len(list(Intervals(3600, zone).starts(start, start + 25 * 3600 - 1))) == 25


@given(
    st.sampled_from(["Europe/Paris", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Santiago"]),
    st.sampled_from([900, 3600, 7200, 86400, 7 * 86400]),
    st.sampled_from([CLOCKS_GO_BACK, 1774746000, 1775314800, 1791041400, 1788667200]),
    st.lists(st.floats(-90_000, 90_000), min_size=1, max_size=9),
)
def test_each_moment_has_a_row(zone, seconds, change, offsets):
    intervals, times = Intervals(seconds, ZoneInfo(zone)), [change + offset for offset in offsets]
    starts = list(intervals.starts(min(times), max(times)))
    assert all(a < b for a, b in pairwise(starts))
    assert all(intervals.start_of(each) in starts and intervals.start_of(each) <= each for each in times)
