"""Frames get the same timestamps whether or not PyAV offers FFmpeg's best-effort ones."""

from itertools import pairwise

import av
import pytest

from tests.support.servers import ffmpeg
from tracklane.pipeline.video.timestamps import BestEffortTimestamps


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.h264"])
def test_the_estimate_is_ffmpegs(clip, name):
    ffmpeg("-i", clip, "-frames:v", 30, "-s", "160x90", "-c:v", "libx264", "-x264-params", "b-adapt=0", name)
    with av.open(name) as container:
        images = list(container.decode(video=0))
    timestamps = BestEffortTimestamps()
    estimated = [timestamps.estimate(image.pts, image.dts) for image in images]

    assert len(estimated) == 30
    if hasattr(av.VideoFrame, "best_effort_timestamp"):
        assert estimated == [image.best_effort_timestamp for image in images]
    if name != "a.h264":  # A raw stream has no timestamps.
        assert all(earlier < later for earlier, later in pairwise(estimated[5:25]))
