"""Times `tracklane find` on a million tracks in SQLite and PostgreSQL, and compares it with an exact search.

The vectors come from random crops of the demo's video. Each track's is a random blend of three of them, so
tracks lie closer together than real ones do. They are stored as a pipeline stores them, with a picture each.
The peer reads a row for each track, and scores it exactly.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from sqlalchemy import func, select

from benchmarks.measure import measure
from tests.support.postgresql import PostgreSQL
from tracklane.engines.appearance import appearance_vector, space_of, unit
from tracklane.engines.samples import sample_pictures
from tracklane.pipeline.domain.cameras import STATE_FORMAT, run_name
from tracklane.pipeline.domain.journal import Appearance, JournalEntry
from tracklane.pipeline.outputs.history.blocks import pack, unit_vectors
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.outputs.history.read_only import read_only
from tracklane.pipeline.outputs.history.schema import appearances, runs
from tracklane.pipeline.outputs.history.writer import store_entries
from tracklane.pipeline.outputs.search.finding import find
from tracklane.pipeline.outputs.search.results import DEFAULT_COUNT, Filters

SOURCE_CROPS, TRACKS_PER_WRITE = 1000, 1000
PICTURE_BYTES = 2500
"""The mean for the people of MOT16-09."""


def random_crops(random, count):
    pictures = sample_pictures()
    for _ in range(count):
        picture = pictures[random.integers(len(pictures))]
        height = random.integers(48, 200)
        top, left = (random.integers(side - height) for side in picture.shape[:2])
        yield picture[top : top + height, left : left + height // 2]


def fill(history, arguments, sources):
    """Stores the tracks, which take turns among the cameras. Each camera's last ones are left unpacked."""
    random, began = np.random.default_rng(1), int(time.time()) - 30 * 86_400
    writes = arguments.tracks // TRACKS_PER_WRITE
    about = {"label": "person", "frame": 0, "quality": 1.0, "space": space_of(None), "model": ""}
    about["picture"] = random.bytes(arguments.picture_bytes)
    for write in range(writes):
        if write == writes - arguments.cameras:
            list(pack(history))
        turn, camera = divmod(write, arguments.cameras)
        chosen = sources[random.integers(len(sources), size=(TRACKS_PER_WRITE, 3))]
        vectors = unit(np.einsum("ts,tsd->td", random.dirichlet([1, 1, 1], TRACKS_PER_WRITE), chosen))
        entry = JournalEntry(format=STATE_FORMAT, run=run_name(began * 10**6), live=True, shapes=[])
        entry.appearances = [
            Appearance(id=track, time=began + track, vector=vector.tobytes(), **about)
            for track, vector in enumerate(vectors.astype("<f2"), turn * TRACKS_PER_WRITE)
        ]
        with history.writing() as connection:
            store_entries(connection, f"camera {camera}", [entry])


def exact_search(connection, queries):
    """Returns the camera and ID of the best tracks for each query."""
    query = select(runs.c.camera, appearances.c.track, appearances.c.vector).where(
        runs.c.id == appearances.c.run
    )
    keys, scores = [], []
    for rows in connection.execute(query.execution_options(yield_per=10_000, binary=True)).partitions():
        cameras, tracks, vectors = zip(*rows, strict=True)
        keys += zip(cameras, tracks, strict=True)
        scores.append(unit_vectors(vectors) @ queries.T)
    best = np.argpartition(-np.concatenate(scores), DEFAULT_COUNT, axis=0)[:DEFAULT_COUNT]
    return [{keys[index] for index in column} for column in best.T]


def compare(location, queries):
    with read_only(location) as connection:
        began = time.perf_counter()
        expected = exact_search(connection, queries)
        print(f"  a row for each track        {time.perf_counter() - began:6.2f} s", flush=True)
        timings, hits = [], 0
        for query, best in zip(queries, expected, strict=True):
            began = time.perf_counter()
            found = find(connection, lambda *_, query=query: query, Filters())
            timings.append(time.perf_counter() - began)
            hits += len(best & {(each.camera, each.id) for each in found.matches})
    wanted = DEFAULT_COUNT * len(queries)
    print(
        f"  the search alone, median    {np.median(timings):6.2f} s, with {hits} of the exact {wanted} best"
    )


def time_command(location, picture, rounds):
    command = [sys.executable, "-m", "tracklane", "find", str(picture), "--history", location, "--json"]
    timings = []
    for _ in range(rounds):
        began = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        timings.append(time.perf_counter() - began)
    megabytes = measure(command).peak_megabytes
    print(f"  the whole command, median   {np.median(timings):6.2f} s, in {megabytes:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    parser.add_argument("--tracks", type=int, default=1_000_000)
    parser.add_argument("--cameras", type=int, default=10)
    parser.add_argument("--picture-bytes", type=int, default=PICTURE_BYTES)
    parser.add_argument("--queries", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    crops = list(random_crops(np.random.default_rng(0), SOURCE_CROPS + arguments.queries))
    sources, queries = np.split(np.array(list(map(appearance_vector, crops))), [SOURCE_CROPS])
    for kind in [arguments.only] if arguments.only else ["sqlite", "postgresql"]:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            server = stack.enter_context(PostgreSQL()) if kind == "postgresql" else None
            location = server.new_database() if server else str(folder / "history.sqlite")
            with History(location) as history:
                fill(history, arguments, sources)
                with history.reading() as connection:
                    size = (
                        connection.scalar(select(func.pg_database_size(func.current_database())))
                        if server
                        else Path(location).stat().st_size
                    )
            print(
                f"{kind}, with {arguments.tracks:,} tracks of {size / arguments.tracks:,.0f} bytes",
                flush=True,
            )
            compare(location, queries)
            cv2.imwrite(str(picture := folder / "crop.png"), crops[-1][..., ::-1])
            time_command(location, picture, arguments.rounds)


if __name__ == "__main__":
    main()
