"""How often a wrong password is tried. The minutes pass on a clock that the test sets."""

import contextlib
import threading
import time
from types import SimpleNamespace

import pytest

from tests.support.live import first_error, frames_of, watch
from tests.support.network import Link
from tests.support.servers import wait_for
from tracklane.pipeline.video import receiver
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.network import logins, timeouts

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def link(server, monkeypatch):
    monkeypatch.setattr(receiver, "RECONNECT_SECONDS", 0.02)
    with Link(server, password="right") as link:
        yield link


@pytest.fixture
def clock(monkeypatch):
    """The logins' clock, which stands still unless the test sets its `now`."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(logins, "clock", lambda: clock.now)
    return clock


def source(link, password, channel=1):
    return f"{link.url}/camera?channel={channel}".replace("//", f"//admin:{password}@")


@contextlib.contextmanager
def playing(sources):
    """Plays each source in a thread, as a decoder does. Yields a growing list of each one's items."""
    stop, results = threading.Event(), [[] for _ in sources]

    def play(number):
        for item in watch(sources[number], name=f"channel {number}", stop=stop):
            results[number].append(item if not isinstance(item, Frame) else Frame)

    threads = [threading.Thread(target=play, args=[number]) for number in range(len(sources))]
    for thread in threads:
        thread.start()
    try:
        yield results
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def settle(results):
    """Waits until every camera has been round its loop a few more times."""
    before = [len(each) for each in results]
    wait_for(lambda: all(len(each) > count + 2 for each, count in zip(results, before, strict=True)))


@pytest.mark.parametrize(("password", "channels"), [("wrong", 1), ("wr%6Fng", 1), ("wrong", 8)])
def test_at_most_four_failed_logins_in_any_ten_minutes(link, clock, password, channels):
    failed_by = {}
    with playing([source(link, password, number) for number in range(channels)]) as results:
        for seconds in (0, 10, 20, 100, 250, 450, 599, 610, 800, 900, 1100, 1199, 1250):
            clock.now = seconds
            settle(results)
            failed_by[seconds] = link.failed_logins
        assert all("password is refused" in str(each[-1]) for each in results)
    assert failed_by[599] <= 4
    assert failed_by[800] - failed_by[100] <= 4
    assert failed_by[1199] - failed_by[599] <= 4
    assert failed_by[1250] > failed_by[599] > failed_by[0] > 0


def test_a_slow_refusal_is_not_followed_by_a_crowd_of_attempts(link, monkeypatch):
    monkeypatch.setattr(timeouts, "SILENCE_SECONDS", 0.1)
    link.delay = 0.5
    with playing([source(link, "wrong", number) for number in range(4)]) as results:
        wait_for(lambda: all(each and "refused" in str(each[-1]) for each in results))
        time.sleep(3 * link.delay)
    assert 1 <= link.failed_logins <= 4


def test_the_count_outlasts_the_camera_being_started_again(link, clock):
    for _ in range(5):
        assert "password is refused" in first_error(watch(source(link, "wrong")))
    assert link.failed_logins == 1


def test_a_changed_source_is_tried_at_once(link, clock):
    assert "refused" in first_error(watch(source(link, "wrong")))
    assert isinstance(next(iter(watch(source(link, "right")))), Frame)


def test_another_path_with_the_same_password_is_tried_at_once(link, clock):
    link.forbidden_paths = ["channel=1"]
    assert "refused" in first_error(watch(source(link, "right", 1)))
    assert isinstance(next(iter(watch(source(link, "right", 2)))), Frame)


def test_a_camera_that_is_given_the_password_comes_back(link, clock):
    with playing([source(link, "new")]) as (results,):
        settle([results])
        link.password = "new"
        clock.now = logins.FIRST_PAUSE_SECONDS
        wait_for(lambda: results[-1] is Frame)


def test_a_channel_without_rights_does_not_hold_up_the_others(link, clock):
    link.forbidden_paths = ["channel=2"]
    allowed = iter(watch(source(link, "right", 1), name="one"))
    frames_of(allowed, 1)
    assert "refused" in first_error(watch(source(link, "right", 2), name="two"))
    link.fail("down")
    link.mend()
    assert "refused" not in first_error(allowed)
    assert frames_of(allowed, 1)
