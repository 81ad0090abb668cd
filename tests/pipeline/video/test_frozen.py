"""A frozen picture is noticed, and a still scene is not taken for one."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.patches import picture, write_clip
from tracklane.pipeline.video.frozen import FreezeDetector
from tracklane.pipeline.video.recording import Recording


@pytest.mark.parametrize(("noise", "clock", "frozen"), [(0, False, True), (0, True, True), (3, False, False)])
def test_a_frozen_picture_is_told_from_a_still_scene(noise, clock, frozen):
    still, rng = picture(0), np.random.default_rng(0)

    def draw(frame):
        pixels = still + rng.integers(0, noise + 1, still.shape, np.uint8)
        pixels[330:350, 540:630] = frame * 9 % 256 if clock else 0
        return pixels

    watch = FreezeDetector()
    seconds = [
        watch.seconds(frame) for frame in Recording(str(write_clip(Path("a.mp4"), 80, draw=draw, qp="24")))
    ]
    if frozen:
        assert seconds[-1] >= 2
    else:
        assert max(seconds) == 0
