"""Runs the programs in examples/ as a user would."""

import contextlib
import csv
import sqlite3
import subprocess
import sys
from pathlib import Path

import cv2

import tracklane as api
from tests.support.commands import tracklane
from tests.support.patches import FRAMES, HEIGHT, WIDTH, picture, red_box, write_clip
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
    busiest = cv2.imread("busiest.jpg")
    blue, _, red = busiest[310, 80].astype(int)  # Within the blue patch.
    assert busiest.shape == (HEIGHT, WIDTH, 3) and blue > red + 100


def test_read_text(patch_model):
    def labelled(frame):
        corner = red_box(frame)[0] + 8, 150
        return cv2.putText(picture(frame), "AB47", corner, cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)

    attributes = {"text": {"function": f"{EXAMPLES}/read_text.py:read_text"}}
    *_, last = api.track(
        write_clip(Path("a.mp4"), 20, draw=labelled), patch_model.folder, attributes=attributes
    )
    found = {each.label: each.attributes for each in last.objects}
    assert found["red"]["text"].value == "AB47" and found["blue"] is None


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
