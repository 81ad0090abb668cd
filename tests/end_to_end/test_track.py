"""`tracklane track`, run as a user runs it."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import tracklane


def crossing(frames=60, score=0.9):
    """Two people pass each other, and the smaller is hidden for a moment."""
    rows = [f"{n},-1,{10 * n},100,50,150,{score},-1,-1,-1" for n in range(1, frames + 1)]
    rows += [
        f"{n},-1,{600 - 10 * n},110,40,120,{score},-1,-1,-1" for n in range(1, frames + 1) if abs(n - 30) > 3
    ]
    return "\n".join(rows)


def track(text, *options, status=0):
    Path("det.txt").write_text(text)
    done = tracklane("track", "det.txt", "--fps", 30, "--out", "new/tracks.txt", *options, status=status)
    return done.stderr if status else Path("new/tracks.txt").read_text()


def table(text):
    return np.loadtxt(text.splitlines(), delimiter=",")


def test_ids_hold_through_a_crossing():
    rows = table(track(crossing()))
    first, second = rows[rows[:, 1] == 1], rows[rows[:, 1] == 2]
    assert len(first) == 60 and len(second) >= 53 and len(first) + len(second) == len(rows)
    np.testing.assert_allclose(
        first[:, 2:], [[10 * n, 100, 50, 150, 0.9, -1, -1, -1] for n in range(1, 61)], atol=2
    )
    np.testing.assert_allclose(second[:, 2], 600 - 10 * second[:, 0], atol=2)


def test_no_frame_depends_on_later_ones(shared_data):
    rows = (shared_data / "mot17/MOT17-10/det.txt").read_text().splitlines()
    part = track("\n".join(row for row in rows if int(row.partition(",")[0]) <= 100))
    assert table(part)[-1, 0] == 100 and track("\n".join(rows)).startswith(part)


def test_empty_stretches_cost_nothing_and_end_tracks():
    assert track("") == ""
    assert table(track("1,-1,0,0,9,9,1\n900000000,-1,0,0,9,9,1"))[:, :2].tolist() == [[1, 1], [900000000, 2]]


def test_boxes_without_area_are_passed_over():
    assert track(crossing() + "\n5,-1,50,100,0,150,0.9\n6,-1,1e8,100,1e-12,150,0.9") == track(crossing())


def test_scores_on_another_scale_need_saying_so():
    assert "--confident" in track(crossing(score=90), status=1)
    assert table(track(crossing(score=90), "--confident", 60))[0].tolist()[:7] == [1, 1, 10, 100, 50, 150, 90]


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--out", "det.txt"], "overwrite"), (["--fps", 0], "--fps"), (["--weak", 0.8], "--weak")],
)
def test_mistakes_are_named_and_lose_nothing(options, cause):
    assert cause in track(crossing(), *options, status=1) and Path("det.txt").read_text() == crossing()
