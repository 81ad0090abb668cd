"""`report --by` divides the same counts among an attribute's values, from a history or from events."""

import csv
from collections import Counter

import lxml.html
import pytest
from click.testing import CliRunner

from tests.support.history import DAY, NOON, FakeRun, rows_of, store
from tests.support.reports import reported, write_events
from tracklane.cli.report import report
from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.domain.messages import Attribute
from tracklane.pipeline.domain.outputs import HistorySettings
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.outputs.history import retention, schema
from tracklane.pipeline.outputs.history.browsing import Page, Selection
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.outputs.history.importing import import_events

SHAPES = Shapes(
    {"gate": ((0.5, 0), (0.5, 1)), "exit": ((0.8, 0), (0.8, 1))}, {"bay": Zone(((0, 0), (1, 0), (1, 1)))}
)
ODD = '=<b>"x", y'


def kind(value):
    return {"kind": Attribute(value, 0.9), 'the "colour"': Attribute("red", 0.5)} if value else None


def traffic(run, start=NOON, first_id=1):
    """Four cars that cross both lines and visit the zone. Some have a value only later, or never."""
    events = []
    for n, (early, late, final) in enumerate(
        [(None, "van", "bus"), ("bus", "bus", "bus"), (None, None, None), (None, ODD, "never ends")]
    ):
        car, time = {"id": first_id + n, "label": "car"}, start + 1000 * n
        events += [
            run.event(time, speed=10.0 + n, attributes=kind(early), **car),
            run.event(time + 1, name="exit", direction="out", attributes=kind(late), **car),
            run.event(time + 2, "zone_left", name="bay", seconds=1.0 + n, attributes=kind(late), **car),
        ]
        if final != "never ends":
            events.append(run.event(time + 900, "track_ended", attributes=kind(final), **car))
    return events


@pytest.fixture(params=["sqlite", "postgresql", "file"])
def source(request, tmp_path):
    """The options that name a report's source, which holds `traffic`."""
    run = FakeRun(shapes=SHAPES)
    if request.param == "file":
        return [write_events(tmp_path / "door.events.jsonl", traffic(run))]
    is_file = request.param == "sqlite"
    location = str(tmp_path / "h.db") if is_file else request.getfixturevalue("postgresql").new_database()
    with History(location) as history:
        store(history, run.entry(NOON, NOON + 3600, events=traffic(run)))
    return ["--history", location]


def totals_of(rows):
    """The counts in and out of each interval and shape."""
    totals = Counter()
    for row in rows:
        totals.update({(*row[:4], "in"): int(row[-3] or 0), (*row[:4], "out"): int(row[-2] or 0)})
    return +totals


def test_a_tracks_events_all_count_under_its_last_value(source, tmp_path):
    by = [*source, "--by", "kind"]
    rows, _ = reported(*by)
    assert [row[4:8] for row in rows if row[3] == "gate"] == [
        ["car", "(none)", "1", "0"],
        ["car", f"'{ODD}", "1", "0"],
        ["car", "bus", "2", "0"],
    ]
    for options in [], ["--every", "5m"], ["--since", "2026-01-01T12:00:01", "--until", "2026-01-01T12:20"]:
        assert totals_of(reported(*by, *options)[0]) == totals_of(reported(*source, *options)[0])
    before_its_end = reported(*by, "--until", "2026-01-01T12:00:01")[0]
    assert [row[5:7] for row in before_its_end if row[3] == "gate"] == [["bus", "1"]]

    assert reported(*by, "--routes")[0][-1][2:] == ["gate", "exit", "car", "bus", "2"]
    assert reported(*by, "--dwell")[0][-1][2:7] == ["bay", "car", "bus", "2", "1.5"]
    assert reported(*by, "--speeds")[0][-1][2:9] == ["gate", "car", "in", "bus", "2", "2", "10.5"]

    def printed(*options):
        return CliRunner().invoke(report, list(map(str, options)), catch_exceptions=False).stdout

    assert next(csv.reader(printed(*by, "--csv").splitlines()))[4:7] == ["label", "attribute kind", "in"]
    assert "red" in printed(*source, "--by", 'the "colour"')
    printed(*by, "--html", tmp_path / "page.html")
    page = lxml.html.parse(tmp_path / "page.html")
    assert f"car: {ODD}" in page.xpath("//p[@class='classes']//b/text()")
    assert ODD in [cell.strip() for cell in page.xpath("//table[@class='study']//td/text()")]
    with pytest.raises(UserError, match='There are: kind, the "colour"'):
        reported(*source, "--by", "type")


def test_counts_that_outlive_their_events_get_a_row_of_their_own(history, history_location):
    run, source = FakeRun(shapes=SHAPES), ["--history", history_location, "--every", "1d"]
    for day in range(3):
        start = NOON + day * DAY
        store(history, run.entry(start, start + 3600, events=traffic(run, start, first_id=10 * day)))
        list(retention.trim(history, HistorySettings(keep_days=1), start))
    (due,) = retention._oldest_days(history, schema.tracks)
    retention._delete(history, schema.tracks, due)  # As a full history does.
    store(history, run.entry(NOON, NOON + 9, [NOON]), camera="plain")
    rows, notes = reported(*source, "--by", "kind")
    assert totals_of(rows) == totals_of(reported(*source)[0])
    at_gate = {(row[0][9], row[5]): row[6] for row in rows if row[1:4] == ["door", "line", "gate"]}
    assert [at_gate.get((day, "(not kept)")) for day in "123"] == ["4", None, None]
    assert [at_gate[day, "bus"] for day in "123"] == ["", "1", "2"]
    assert [at_gate[day, "van"] for day in "123"] == ["", "1", "0"]
    assert "has (not kept) as its 'kind'" in notes and "that they had at their last event" in notes
    assert [row[5:7] for row in rows if row[1] == "plain" and row[3] == "gate"] == [["(none)", "1"]]
    for options in ["--tz", "Australia/Sydney"], ["--every", "5m"]:
        assert totals_of(reported(*source, *options, "--by", "kind")[0]) == totals_of(
            reported(*source, *options)[0]
        )


def test_imported_events_come_back_with_their_attributes(history):
    events = traffic(FakeRun())
    import_events(history, events)
    page = Page(Selection(times=Spans.between(), types={each.type for each in events}), 100)
    with history.reading() as connection:
        page.add_stored(connection, 1000 * (NOON + DAY))
    assert [each.attributes for each in page.events] == [each.attributes for each in reversed(events)]
    assert rows_of(history, schema.runs)[0].attributes == sorted(kind("bus"))
