"""Times `tracklane report`, as a whole command, on a year of busy cameras in SQLite and PostgreSQL.

Each camera has four lines and four classes, about 70,000 crossings and 150,000 tracks a day, and an outage
every day. Its sums are written straight into the tables, in order of time as a pipeline would write them.
Only the last days have events and tracks. The peer is the plain SQL query for daily sums, without start-up.
"""

import argparse
import contextlib
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sqlalchemy import text

from tests.support.postgresql import PostgreSQL
from tracklane.pipeline.domain.cameras import STATE_FORMAT, run_name
from tracklane.pipeline.domain.journal import JournalEntry, Span, identified
from tracklane.pipeline.domain.paths import PathPoint, pack_path
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.outputs.history.writer import store_entries

DAY = 86_400
CROSSINGS, TRACKS = 70_000, 150_000
LINES = Shapes({f"arm {number}": ((0.2 * number, 0.1), (0.2 * number, 0.9)) for number in range(1, 5)})
LABELS = "bus", "car", "person", "truck"
PATH = pack_path([PathPoint(0, 0.1, 0.5), PathPoint(1, 0.5, 0.6), PathPoint(2, 0.9, 0.5)])

_STEPS = (
    "WITH RECURSIVE steps(n) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM steps WHERE n < :last)"
)
_COUNTS = f"""INSERT INTO counts {_STEPS}
    SELECT :seconds, run, :start + n * :seconds * 1000, shape, label,
        (n * 7 + shape) % :most, (n * 13 + shape) % :most
    FROM steps CROSS JOIN series"""
_EVENTS = f"""INSERT INTO events (run, time_ms, number, type, frame, track, label, shape, direction) {_STEPS}
    SELECT :run, :start + n * {1000 * DAY} / {CROSSINGS}, 5 * n, 'line_crossed', n, n / 2,
        'car', :shape + n % 4, 'in'
    FROM steps"""
_TRACKS = f"""INSERT INTO tracks (run, time_ms, number, track, label, on_ground, path) {_STEPS}
    SELECT :run, :start + n * {1000 * DAY} / {TRACKS}, 5 * n * {CROSSINGS} / {TRACKS} + 9,
        n * {CROSSINGS} / {2 * TRACKS}, 'car', false, :path
    FROM steps"""
_PEER = f"""SELECT run, start_ms / {1000 * DAY}, shape, label, sum(inward), sum(outward) FROM counts
    WHERE seconds = 3600 GROUP BY 1, 2, 3, 4"""


def fill(history, arguments):
    end = int(time.time()) // DAY * DAY
    start = end - arguments.days * DAY
    with history.writing() as connection:
        for number in range(arguments.cameras):
            entry = JournalEntry(
                format=STATE_FORMAT,
                run=run_name(start * 10**6),
                live=True,
                size=(1920, 1080),
                shapes=[shape for shape, _ in identified(LINES)],
                geometry=LINES,
                watched=[Span(day + 60 + number, day + DAY) for day in range(start, end, DAY)],
            )
            store_entries(connection, f"camera {number}", [entry])
        labels = " UNION ".join(f"SELECT '{label}' AS label" for label in LABELS)
        series = f"""CREATE TEMPORARY TABLE series AS SELECT runs.id AS run, shapes.id AS shape, label
            FROM runs JOIN shapes USING (camera) CROSS JOIN ({labels}) AS labels ORDER BY 1, 2, 3"""
        connection.execute(text(series))
        for seconds, days in (3600, arguments.days), (900, arguments.quarter_days):
            most = CROSSINGS * seconds // DAY // (len(LINES) * len(LABELS))
            values = {"seconds": seconds, "most": most, "last": days * DAY // seconds - 1}
            connection.execute(text(_COUNTS), values | {"start": 1000 * (end - days * DAY)})
        firsts = text("SELECT run, min(shape) FROM series GROUP BY run ORDER BY run")
        for run, shape in connection.execute(firsts).all()[: arguments.event_cameras]:
            values = {
                "run": run,
                "shape": shape,
                "path": PATH,
                "start": 1000 * (end - arguments.event_days * DAY),
            }
            for statement, daily in (_EVENTS, CROSSINGS), (_TRACKS, TRACKS):
                connection.execute(text(statement), values | {"last": daily * arguments.event_days - 1})
        if not history.is_sqlite:  # Its own upkeep would have done this during the year.
            connection.execute(text("ANALYZE"))


def show(title, location, options, rounds):
    """Prints the fastest of some runs of the command."""
    command = [sys.executable, "-m", "tracklane", "report", "--history", location, "--tz", "Europe/Paris"]
    timings = []
    for _ in range(rounds):
        with tempfile.TemporaryFile() as output:
            began, used = time.perf_counter(), _cpu_of_children()
            subprocess.run(
                [*command, *map(str, options)], stdout=output, stderr=subprocess.DEVNULL, check=True
            )
            timings.append((time.perf_counter() - began, _cpu_of_children() - used))
            output.seek(0)
            lines = sum(1 for _ in output)
    print(
        "  {:34} {:6.2f} s, {:5.2f} s of its own CPU, {:,} lines".format(title, *min(timings), lines),
        flush=True,
    )


def _cpu_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    parser.add_argument("--cameras", type=int, default=20)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--quarter-days", type=int, default=30, help="The days that also have quarter hours.")
    parser.add_argument("--event-days", type=int, default=3)
    parser.add_argument("--event-cameras", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    for kind in [arguments.only] if arguments.only else ["sqlite", "postgresql"]:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            server = stack.enter_context(PostgreSQL()) if kind == "postgresql" else None
            location = server.new_database() if server else str(folder / "history.sqlite")
            with History(location) as history:
                fill(history, arguments)
                with history.reading() as connection:
                    began = time.perf_counter()
                    connection.execute(text(_PEER)).all()
                    print(
                        f"{kind}, where the plain query takes {time.perf_counter() - began:.2f} s", flush=True
                    )
            for title, *options in (
                ("the year by day, as CSV", "--csv", "--every", "1d"),
                ("the year by hour, as CSV", "--csv"),
                ("7 days by quarter hour, as CSV", "--csv", "--every", "15m", "--since", "7d"),
                (
                    "one camera's routes of yesterday",
                    "--routes",
                    "--camera",
                    "camera 0",
                    "--since",
                    "yesterday",
                ),
                ("the year as a page", "--html", folder / "report.html"),
            ):
                show(title, location, options, arguments.rounds)


if __name__ == "__main__":
    main()
