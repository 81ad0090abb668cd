"""Measures what the history costs: a run's throughput beside one without it, and a busy camera's bytes a day.

The bytes are those of a real run's journal, stored again and again at later times as two cameras in turn.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.measure import measure
from benchmarks.peers import DATA, HERE
from benchmarks.releases import tracklane_command
from tests.support.servers import redis_server
from tracklane.pipeline.domain.journal import JournalEntry, Span
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.outputs.history.rows import number_of
from tracklane.pipeline.outputs.history.writer import store_entries
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import connect
from tracklane.pipeline.transport.statuses import decode_stored

DAY_SECONDS = 86400
CAMERAS = "one", "two"


def run_command(checkout, arguments, copies, *options):
    cameras = [f"copy{number}={arguments.video}" for number in range(copies)]
    settings = "--model", arguments.model, "--classes", "person", "--line", "gate=0.5,0,0.5,1"
    return [*tracklane_command(checkout), "run", *cameras, *settings, *options]


def time_runs(arguments, folder):
    contestants = {"with a history": (HERE.parent,), "--history off": (HERE.parent, "--history", "off")}
    if arguments.against:
        contestants["the other release"] = (arguments.against,)
    seconds = {who: [] for who in contestants}
    for number in range(arguments.rounds + 1):  # The first fills the caches.
        # They take turns to go first, since a machine's speed drifts.
        for place, (who, (checkout, *options)) in enumerate(list(contestants.items())[:: (-1) ** number]):
            options += ["--out", folder / f"{number}-{place}", "--state-dir", folder / "state"]
            seconds[who].append(measure(run_command(checkout, arguments, arguments.copies, *options)).seconds)
    for who, times in seconds.items():
        ratios = [
            ours / theirs for ours, theirs in zip(seconds["with a history"][1:], times[1:], strict=True)
        ]
        print(
            f"{who}: {statistics.median(times[1:]):.2f} s; ours takes {statistics.median(ratios):.3f} of that"
        )


def real_journal(arguments, folder):
    with redis_server(folder) as url:
        measure(run_command(HERE.parent, arguments, 1, "--redis", url, "--history", "off"))
        entries = connect(url).xrange(keys.journal("copy0"))
    return [decode_stored(fields[b"data"], JournalEntry) for _, fields in entries]


def later(entry, lap, seconds):
    """Returns an entry as a live camera would have made it, `lap` times `seconds` later."""
    shift = lap * seconds
    events = [
        replace(
            each,
            time=each.time + shift,
            frame=each.frame + round(30 * shift),
            event_id=f"{each.run}-{number_of(each) + 1000 * lap}",
        )
        for each in entry.events
        if each.id  # A live camera does not begin and end with each lap.
    ]
    paths = [each._replace(start=each.start + shift, end=each.end + shift) for each in entry.paths]
    watched = [Span(start + shift, end + shift) for start, end in entry.watched]
    return replace(entry, live=True, footage="", undone=None, events=events, paths=paths, watched=watched)


def weigh_history(arguments, folder):
    journal = real_journal(arguments, folder)
    seconds = sum(end - start for entry in journal for start, end in entry.watched)
    laps = round(arguments.hours * 3600 / seconds)
    began = time.process_time()
    with History(str(path := folder / "weighed.sqlite")) as history:
        for lap in range(laps):
            with history.writing() as connection:
                for camera in CAMERAS:
                    store_entries(connection, camera, [later(entry, lap, seconds) for entry in journal])
    days = len(CAMERAS) * laps * seconds / DAY_SECONDS
    events = sum(len(entry.events) for entry in journal) * DAY_SECONDS / seconds
    print(
        f"A camera with {events:,.0f} events a day stores {path.stat().st_size / days / 1e6:.1f} MB a day, "
        f"in {(time.process_time() - began) / days:.0f} s of CPU time."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", default=DATA / "video/MOT16-09.mp4")
    parser.add_argument("--model", default=DATA / "models/yolox_nano.onnx")
    parser.add_argument("--copies", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5, help="0 only weighs the history")
    parser.add_argument("--hours", type=float, default=6, help="of video to store")
    parser.add_argument("--against", type=Path, help="a checkout of another release, to run in turn")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.rounds:
            time_runs(arguments, Path(folder))
        weigh_history(arguments, Path(folder))


if __name__ == "__main__":
    main()
