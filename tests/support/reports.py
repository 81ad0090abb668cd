"""Runs `tracklane report` in the test's own process, and writes files of events for it."""

import csv
import io
from pathlib import Path

import msgspec
from click.testing import CliRunner

from tracklane.cli.report import report


def reported(*options):
    """Returns the rows of the report's CSV without their heading, and its notes. Times are in UTC."""
    arguments = ["--csv", "--tz", "UTC", *map(str, options)]
    done = CliRunner().invoke(report, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return list(csv.reader(io.StringIO(done.stdout)))[1:], done.stderr


def brief(rows):
    """Returns each row of counts as its time of day, name, count inwards and coverage."""
    return [(row[0][11:16], row[3], row[5], row[7]) for row in rows]


def total(*options):
    """Returns the sum of a report's counts inwards."""
    return sum(int(row[5] or 0) for row in reported(*options)[0])


def write_events(path, events):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(msgspec.json.Encoder().encode_lines(events))
    return path
