"""What a user sees of an object that enters a still scene, stands, and leaves, in each kind of video."""

from pathlib import Path

import numpy as np

from tests.support.commands import read_lines, tracklane, with_label
from tests.support.patches import ENCODINGS, RATE, WIDTH, overlap, picture, write_clip

ENTERS, STOPS, STARTS, GONE, FRAMES = 30, 80, 230, 298, 330


def red_box(frame):
    left = round(np.interp(frame, [ENTERS, STOPS, STARTS, GONE], [-100, 250, 250, WIDTH]))
    return [left, 60, left + 100, 220]


def test_it_is_reported_in_time_keeps_its_id_and_leaves_nothing_behind(patch_model):
    pictures = [picture(frame, red_box) for frame in range(FRAMES)]
    clips = [
        write_clip(Path(f"{name}.mkv"), FRAMES, draw=pictures.__getitem__, **encoding)
        for name, encoding in ENCODINGS.items()
    ]
    tracklane("run", *clips, "--model", patch_model.folder, "--out", "out")

    for name in ENCODINGS:
        messages = read_lines(f"out/{name}.jsonl")
        reds = [with_label(message, "red") for message in messages]
        present = [frame for frame, found in enumerate(reds) if found]
        assert ENTERS < present[0] <= ENTERS + RATE / 2 and GONE - 10 <= present[-1] <= GONE, name
        assert present == list(range(present[0], present[-1] + 1)), name
        # The first of its class in this scene has no ID until it is detected a second time.
        ids = [item["id"] for found in reds for item in found]
        waited = ids.count(None)
        assert waited <= RATE / 2 and set(ids[waited:]) == {ids[-1]}, name
        overlaps = [overlap(reds[frame][0]["box"], red_box(frame)) for frame in range(ENTERS + 30, GONE - 20)]
        assert np.mean(overlaps) > 0.93, name
        assert len({message["detected_frame"] for message in messages[STOPS + RATE : STARTS]}) <= 2, name
