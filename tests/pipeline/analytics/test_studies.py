"""Routes, speeds and waiting times, from events to the rows that `report` prints."""

import collections
import csv
import io

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from tracklane.cli.report import report
from tracklane.pipeline.analytics.counter import Counter, CounterState
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.status import Counts

HOUR = 3600


def event(time, track_id, type="line_crossed", label="car", camera="c", run="r", **fields):
    return EventMessage(1, camera, run, 0, time, "", type, track_id, label, **fields)


@pytest.fixture
def printed(tmp_path):
    """Returns what `report` prints for some events: the CSV's rows, or the table's words, and the notes."""

    def run(events, *options):
        (tmp_path / "c.events.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
        done = CliRunner().invoke(report, [str(tmp_path), "--tz", "UTC", *options], catch_exceptions=False)
        if "--csv" in options:
            return list(csv.reader(io.StringIO(done.stdout))), done.stderr
        return [line.split() for line in done.stdout.splitlines()], done.stderr

    return run


JOURNEYS = [
    event(10, 1, name="north"),
    event(11, 2, name="north"),
    event(12, 1, name="middle"),
    event(13, 1, name="=east"),
    event(14, 1, "track_ended", "bus"),
    event(15, 2, name="north"),
    event(16, 3, name="north"),
    event(17, 3, name="=east", run="another"),
    event(HOUR - 1, 4, name="north", label="bus"),
    event(HOUR + 1, 4, name="=east", label="bus"),
    event(HOUR + 2, 5, name="=east"),
    event(HOUR + 2, 5, name="north"),
]


def test_a_route_is_from_the_first_line_to_the_last_under_the_final_label(printed):
    rows, notes = printed(JOURNEYS, "--routes", "--csv")
    assert rows == [
        ["start", "camera", "from", "to", "label", "count"],
        ["1970-01-01T00:00:10+00:00", "c", "'=east", "north", "car", "1"],
        ["1970-01-01T00:00:10+00:00", "c", "north", "'=east", "bus", "2"],
        ["1970-01-01T00:00:10+00:00", "c", "north", "north", "car", "1"],
    ]
    assert "2 of 6 objects" in notes
    assert printed([*JOURNEYS[4:], *JOURNEYS[:4]], "--routes", "--csv")[0] == rows


def test_a_route_belongs_whole_to_the_time_when_it_began(printed):
    hourly = printed(JOURNEYS, "--routes", "--every", "1h")[0][1:]
    assert [(row[1], *row[4:]) for row in hourly] == [
        ("00:00", "north", "=east", "bus", "2"),
        ("00:00", "north", "north", "car", "1"),
        ("01:00", "=east", "north", "car", "1"),
    ]
    before = printed(JOURNEYS, "--routes", "--until", "1970-01-01T01:00")[0][1:]
    after = printed(JOURNEYS, "--routes", "--since", "1970-01-01T01:00")[0][1:]
    assert [row[4:] for row in before + after] == [row[4:] for row in hourly]


def test_speeds_are_by_line_class_and_direction(printed):
    speeds = np.random.default_rng(0).uniform(5, 20, 37).round(2).tolist()
    events = [event(index, index, name="a", direction="in", speed=each) for index, each in enumerate(speeds)]
    events += [
        event(50, 50, name="a", direction="out"),
        event(51, 50, "track_ended", speed=10, position=[0, 0]),
        event(52, 52, name="a", direction="out"),
        event(62, 52, "track_ended", speed=1, position=[0, 0]),
        event(63, 63, name="a", direction="out", label="bus"),
    ]
    (heading, bus, inward, outward), notes = printed(events, "--speeds", "--csv")
    assert heading[2:9] == ["name", "label", "direction", "count", "measured", "median_m_s", "p85_m_s"]
    expected = np.percentile(speeds, [50, 85])
    assert list(map(float, inward[5:])) == pytest.approx([37, 37, *expected, *expected * 3.6], abs=0.006)
    assert outward[4:] == ["out", "2", "1", "10.0", "10.0", "36.0", "36.0"]
    assert bus[5:] == ["1", "0", "", "", "", ""] and not notes


def test_without_lines_the_speeds_are_those_of_whole_tracks(printed):
    rows, _ = printed([event(1, 1, "track_ended", speed=10, position=[0, 0])], "--speeds")
    assert rows[1][3:] == ["c", "car", "1", "1", "10.0", "10.0", "36.0", "36.0"]


def test_waiting_times(printed):
    events = [event(time, time, "zone_left", name="q", seconds=time) for time in (1, 2, 9, HOUR)]
    rows, _ = printed(events, "--dwell", "--csv", "--every", "1h")
    assert [row[2:] for row in rows] == [
        ["name", "label", "count", "mean_s", "median_s", "p85_s", "max_s"],
        ["q", "car", "3", "4.0", "2.0", "6.9", "9.0"],
        ["q", "car", "1", *["3600.0"] * 4],
    ]


@pytest.mark.parametrize(
    ("options", "note"),
    [
        (["--routes"], "Nothing crossed a line"),
        (["--speeds"], "`ground`"),
        (["--dwell"], "Nothing left a zone"),
        (["--dwell", "--routes"], "only one of"),
    ],
)
def test_a_study_without_rows_says_why(printed, options, note):
    rows, notes = printed([event(1, 1, "track_started")], *options)
    assert rows == [] and note in notes


def test_the_routes_of_labelled_vehicles(shared_data, printed):
    """Against the gates, across the road, that lie between each vehicle's first place and its last."""
    gates = {f"y{height}": height for height in (0.25, 0.45, 0.65)}
    shapes = Shapes({name: ((0.01, height), (0.99, height)) for name, height in gates.items()})
    tracks, labels = collections.defaultdict(list), {}
    for line in (shared_data / "detrac/MVI_20011.gt.txt").read_text().splitlines():
        frame, track_id, left, top, width, height = map(float, line.split(",")[:6])
        box = np.array([left + width / 2, top + height / 2, width, height]) / (960, 540, 960, 540)
        tracks[int(track_id)].append((frame / 25, box))
        labels[int(track_id)] = line.split(",")[-1]

    events, expected = [], collections.Counter()
    for track_id, sightings in tracks.items():
        counter = Counter(shapes, Counts(), {track_id: labels[track_id]}, CounterState())
        timed = [
            (time, counter.observe(np.array([track_id]), box[None], 16 / 9, time)) for time, box in sightings
        ]
        for time, counted in [*timed, (timed[-1][0], counter.end(track_id))]:
            events += [event(time, track_id, label=each.label, name=each.name) for each in counted]
        first, last = (box[1] + box[3] / 2 for _, box in (sightings[0], sightings[-1]))
        passed = [name for name, height in gates.items() if min(first, last) < height < max(first, last)]
        if len(passed) > 1:
            expected[*((passed[0], passed[-1])[:: 1 if first < last else -1]), labels[track_id]] += 1
    _, *rows = printed(events, "--routes", "--csv")[0]
    assert {tuple(row[2:5]): int(row[5]) for row in rows} == expected and expected.total() > 15
