"""Pages of a history's events, and a day's totals, together with what is still in the journals."""

import random

import pytest

from tests.support.history import DAY, NOON, FakeRun, publish_entry, store
from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.outputs.history.browsing import Page, Place, Selection
from tracklane.pipeline.outputs.history.totals import interval_totals
from tracklane.pipeline.outputs.history.unstored import JournalTails
from tracklane.pipeline.transport import keys

SHAPES = Shapes({"gate": ((0.5, 0), (0.5, 1)), "exit": ((0.8, 0), (0.8, 1))})
ALWAYS = Spans.between(0, 2**50)


def pages(history, count, times=ALWAYS, types=("line_crossed",), **selection):
    """Yields the events of one page after another."""
    before = None
    while True:
        page = Page(Selection(times=times, types=types, before=before, **selection), count)
        with history.reading() as connection:
            page.add_stored(connection, 1000 * (NOON + 200))
        yield from page.events
        if len(page.events) < count:
            return
        before = Place.of(page.events[-1])


def test_pages_give_each_selected_event_once_and_in_order(history):
    chance, stored = random.Random(1), []
    # The runs number their events alike, many events share a second, and the recording's lie in the future.
    for camera, origin in ("a", None), ("b", None), ("film", NOON):
        run, end = FakeRun(origin=origin, shapes=SHAPES), NOON + (400 if origin else 200)
        events = [
            run.event(time, name=chance.choice(["gate", "exit"]), label=chance.choice(["car", "person"]))
            for time in sorted(chance.choices(range(NOON, end, 10), k=50))
        ]
        store(history, run.entry(NOON, end, events=events), camera=camera)
        stored += [(each.time, each.event_id, camera, each.name, each.label) for each in events]
    stored.sort(reverse=True)

    def listed(count, **selection):
        found = pages(history, count, **selection)
        return [(each.time, each.event_id, each.camera, each.name, each.label) for each in found]

    for count in 1, 7, 1000:
        assert listed(count) == stored
    assert listed(7, cameras=["b"], name="exit", label="car") == [
        each for each in stored if each[2:] == ("b", "exit", "car")
    ]
    minute = Spans.between(1000 * (NOON + 60), 1000 * (NOON + 120))
    assert listed(7, times=minute) == [each for each in stored if NOON + 60 <= each[0] < NOON + 120]


@pytest.mark.parametrize("count", [1, 50])
def test_a_gap_in_a_live_cameras_video_is_an_event(history, count):
    run = FakeRun()
    store(history, *(run.entry(NOON + start, NOON + end) for start, end in ((0, 10), (40, 50), (55, 60))))
    gaps = pages(history, count, types=["not_watched"])
    assert [(each.time - NOON, each.seconds) for each in gaps] == [(55, 5), (40, 30)]


def test_totals_count_each_event_once_on_its_way_from_the_journal(history, client):
    def total():
        unstored = tails.read(client, ["door"]).events
        with history.reading() as connection:
            found = interval_totals(connection, ["door"], unstored, days, days.start_of(NOON))
        return sum(each.inward for labels in found.values() for each in labels.values())

    run, tails, days = FakeRun(), JournalTails(), Intervals(DAY, None)
    yesterday, first, second = (run.entry(at, at + 1, [at, at]) for at in (NOON - DAY, NOON, NOON + 1))
    store(history, FakeRun().entry(NOON, NOON + 1, [NOON]), camera="another")
    for entry in yesterday, first:
        publish_entry(client, entry)
    assert total() == 2
    store(history, yesterday, first)
    publish_entry(client, second)
    assert total() == 4
    store(history, second)
    client.xtrim(keys.journal("door"), 0, approximate=False)
    assert total() == 4 and not tails.read(client, ["door"]).events
