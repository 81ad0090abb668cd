"""A live camera's frames gather in short batches, which share one optical flow."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.motion import shifts_under
from tests.support.patches import FRAMES, red_box
from tracklane.pipeline.video import flow
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.gathering import gathered
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.recording import Recording


@pytest.fixture(scope="module")
def frames(clip):
    """The clip's frames, 0.04 s apart, whose motion must be found by optical flow."""
    return [replace(frame, reordered=True) for frame in Recording(str(clip))]


@pytest.mark.parametrize(("patience", "most_held"), [(0, 0), (0.03, 0), (0.07, 1), (0.09, 2)])
def test_no_frame_waits_longer_than_the_patience(frames, patience, most_held):
    source, held = iter(frames), []
    for number, frame in enumerate(gathered(source, lambda: patience)):
        held.append(FRAMES - source.__length_hint__() - 1 - number)
        assert frame.pts == frames[number].pts
        assert (frame.later or frame).pts == frames[number + held[-1]].pts
    assert len(held) == FRAMES and max(held) == most_held


def test_a_batch_ends_before_an_error_a_break_or_a_still_frame(frames):
    items = [*frames[:2], VideoError("lost"), frames[2], replace(frames[3], first=True), frames[4]]
    items.append(replace(frames[5], still=True))
    assert list(gathered(items, lambda: 1)) == items


def test_a_batch_shares_one_measurement_of_its_motion(frames, monkeypatch):
    calls, trace = [], flow._trace
    monkeypatch.setattr(flow, "_trace", lambda *arguments: calls.append(1) or trace(*arguments))
    meter = MotionMeter()
    _, *fields = [meter.measure(frame) for frame in gathered(frames, lambda: 0.09)]
    shifts = [shifts_under(field, red_box(number))[0, 0] for number, field in enumerate(fields)]
    assert np.abs(shifts - np.diff([red_box(number)[0] for number in range(FRAMES)])).mean() < 0.7
    assert len(calls) == FRAMES // 3
