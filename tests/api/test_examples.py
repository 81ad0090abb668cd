"""Runs the programs in examples/ as a user would."""

import contextlib
import csv
import sqlite3
import subprocess
import sys
from pathlib import Path

import cv2

from tests.support.commands import tracklane
from tests.support.patches import FRAMES, HEIGHT, WIDTH
from tests.support.servers import running, wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(example, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / example, *arguments], text=True).splitlines()


def test_count_crossings(clip, patch_model):
    assert output_of("count_crossings.py", clip, patch_model.folder)[-2:] == ["red in: 1", "red out: 1"]


def test_table_and_picture(clip, patch_model):
    output_of("table_and_picture.py", clip, patch_model.folder)
    rows = list(csv.DictReader(Path("tracks.csv").read_text().splitlines()))
    assert len(rows) == 2 * FRAMES and {row["id"] for row in rows} == {"1", "2"}
    picture = cv2.imread("busiest.jpg")
    blue, _, red = picture[310, 80].astype(int)  # Within the blue patch.
    assert picture.shape == (HEIGHT, WIDTH, 3) and blue > red + 100


def test_billing(clip, patch_model, redis_url):
    def stored():
        with (
            contextlib.closing(sqlite3.connect("billing.db")) as database,
            contextlib.suppress(sqlite3.Error),
        ):
            return database.execute("SELECT camera, line, direction FROM crossings ORDER BY time").fetchall()

    with running(sys.executable, EXAMPLES / "billing.py", redis_url):
        options = "--model", patch_model.folder, "--line", "gate=0.5,0,0.5,1", "--redis", redis_url
        tracklane("run", f"door={clip}", *options)
        wait_for(lambda: stored() == [("door", "gate", "out"), ("door", "gate", "in")])
