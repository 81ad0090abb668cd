"""Measures the error of `speed` on rendered video of known geometry, through the whole pipeline."""

import itertools
import tempfile
from pathlib import Path

import numpy as np

import tracklane
from tests.support.patches import ENCODINGS, write_patch_model
from tests.support.road import OVERHEAD, PERSPECTIVE, write_drive

DRIVES = {
    "towards the camera": (PERSPECTIVE, (2, 55), (2, 7), [(-5, 22), (5, 22)]),
    "away from it": (PERSPECTIVE, (-2, 8), (-2, 55), [(-5, 35), (5, 35)]),
    "across the picture": (PERSPECTIVE, (-16, 22), (16, 26), [(6, 14), (6, 45)]),
    "from above": (OVERHEAD, (-28, -2), (28, 3), [(5, -8), (5, 8)]),
}
"""A view, where the drive starts and ends, and a line that it crosses, all in metres."""
SPEEDS_AND_RATES = (5, 25), (14, 25), (25, 30), (14, 10), (8, 4)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = write_patch_model(folder).folder
        print("| Drive | Crossings with a speed | Their worst error | Frames within 5% |\n|---|--:|--:|--:|")
        for drive, (view, start, end, line) in DRIVES.items():
            at_line, in_frames = [], []
            cases = list(itertools.product(SPEEDS_AND_RATES, ("h264", "hevc")))
            for (speed, rate), encoding in cases:
                video = folder / "drive.mp4"
                write_drive(video, view, start, end, speed, rate, **ENCODINGS[encoding])
                for result in tracklane.track(
                    video, model, lines={"line": view.fractions(line)}, **view.settings
                ):
                    crossings = [each for each in result.events if each.type == "line_crossed"]
                    at_line += [abs(each.speed / speed - 1) for each in crossings if each.speed is not None]
                    in_frames += [
                        abs(each.speed / speed - 1) for each in result.objects if each.speed is not None
                    ]
            within = np.mean(np.array(in_frames) <= 0.05)
            print(f"| {drive} | {len(at_line)} of {len(cases)} | {max(at_line):.1%} | {within:.0%} |")


if __name__ == "__main__":
    main()
