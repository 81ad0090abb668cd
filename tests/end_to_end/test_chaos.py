"""Workers are killed and paused at random, and nothing is lost or repeated."""

import pytest

from tests.support.chaos import Fault, audit, run_chaos
from tests.support.patches import BLUE_BOX, RATE, red_box


@pytest.mark.alone
def test_kills_and_pauses_lose_and_repeat_nothing(tmp_path, patch_model, clip):
    """Each stage and the database are killed and paused. This seed pauses workers past their leases."""
    found = run_chaos(tmp_path, patch_model.folder, clip, count=14, seed=147, mean_seconds=1.0)
    assert found.violations == []
    assert len(found.faults) == 10 and found.gaps and found.recordings


def stream(steps):
    """Messages whose times lie these numbers of frames apart."""
    places = [sum(steps[:number]) / RATE for number in range(len(steps) + 1)]
    return [
        {
            "frame": number,
            "pts": pts,
            "time": pts,
            "detected_frame": 0,
            "objects": [
                {"id": 1, "label": "blue", "box": BLUE_BOX},
                {"id": 2, "label": "red", "box": red_box(number)},
            ],
        }
        for number, pts in enumerate(places)
    ]


@pytest.mark.parametrize(
    ("north", "faults", "violation"),
    [
        (stream([1, 50, 1]), [Fault("decoder", True, 0.1, 0.2, {"north"})], None),
        (stream([1, 50, 1]), [Fault("decoder", True, 0.1, 0.2, {"south"})], "are lost"),
        (stream([1, 0, 1]), [], "repeats"),
        (stream([1, 1, 1])[1:], [], "missing"),
    ],
)
def test_the_audit_sees_what_is_wrong(north, faults, violation):
    found = audit(faults, [stream([1] * 2499)], {"north": north, "loop": stream([1])}, []).violations
    assert [violation in text for text in found] == ([True] if violation else [])
