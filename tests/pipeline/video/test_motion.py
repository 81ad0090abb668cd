"""Motion from codec vectors and from optical flow matches how the test video's objects move."""

from pathlib import Path

import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from tests.support.motion import shifts_under
from tests.support.patches import BLUE_BOX, FRAMES, HEIGHT, WIDTH, picture, red_box, write_clip, write_turned
from tests.support.servers import ffmpeg
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.vectors import _VECTOR, read_vectors, to_motion_field


@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"refs": "4"},
        {"bf": "3"},
        {"pixel_format": "yuv420p10le"},
        {"g": "1"},
        {"codec": "libx265", "x265-params": "log-level=none"},
        {"codec": "mjpeg", "pixel_format": "yuvj420p", "qmax": "4"},
        {"codec": "mpeg4", "qmax": "4"},
    ],
    ids=str,
)
def test_motion_is_that_of_the_objects(encoding):
    meter = MotionMeter()
    first, *fields = [
        meter.measure(frame) for frame in Recording(str(write_clip(Path("clip.mkv"), **encoding)))
    ]
    assert first is None and len(fields) == FRAMES - 1
    errors = []
    for number, field in enumerate(fields):
        shifts = shifts_under(field, red_box(number), BLUE_BOX)
        errors.append(shifts - [[red_box(number + 1)[0] - red_box(number)[0], 0], [0, 0]])
        assert abs(shifts_under(field, [0, 240, WIDTH, HEIGHT])).max() < 0.5
    # Optical flow guesses every second frame, and makes up the difference on the next.
    assert np.abs(np.add(errors[1:-1:2], errors[2::2]) / 2).mean(axis=0).max() < 0.6
    has_vectors = encoding in ({}, {"refs": "4"}) or encoding.get("codec") == "mpeg4"
    assert np.abs(errors).mean(axis=0).max() < (0.6 if has_vectors else 1)


def test_vectors_that_skip_a_frame_are_not_believed():
    grain = np.random.default_rng(0).integers(0, 12, (2, 160, 100, 1), np.uint8)

    def draw(frame):
        """The patch's grain alternates, so the encoder prefers the frame before the last."""
        pixels = picture(frame, lambda n: [20 + 4 * n, 60, 120 + 4 * n, 220])
        pixels[60:220, 20 + 4 * frame : 120 + 4 * frame] //= 4
        pixels[60:220, 20 + 4 * frame : 120 + 4 * frame] *= 4
        pixels[60:220, 20 + 4 * frame : 120 + 4 * frame] += grain[frame % 2] // 2
        return pixels

    meter, measured, stated = MotionMeter(), [], []
    for number, frame in enumerate(
        Recording(str(write_clip(Path("clip.mp4"), draw=draw, refs="4", g="99", crf="12")))
    ):
        field, box = meter.measure(frame), [20 + 4 * number, 60, 120 + 4 * number, 220]
        if 10 <= number < 90:
            measured.append(shifts_under(field, box)[0, 0])
            stated.append(shifts_under(to_motion_field(read_vectors(frame), frame), box)[0, 0])
    assert np.mean(stated) > 7 and np.mean(measured) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotation_tag_turns_picture_and_motion(clip, turns):
    ffmpeg("-i", clip, "-vf", ",".join(["transpose=clock"] * turns), "-bf", 0, "-refs", 1, "lying.mp4")
    write_turned("lying.mp4", "tagged.mp4", turns)
    meter = MotionMeter()
    frame, field = [(frame, meter.measure(frame)) for frame in Recording("tagged.mp4")][20]

    assert frame.size == (HEIGHT, WIDTH)
    red, _, blue = frame.scaled(VideoReformatter(), frame.size, "rgb24")[310, 80].tolist()
    assert blue - red > 100
    shift = shifts_under(field, red_box(19))[0]
    assert shift == pytest.approx([red_box(20)[0] - red_box(19)[0], 0], abs=0.6)


def test_our_view_of_a_vector_is_pyavs(clip):
    side_data = list(Recording(str(clip)))[10].image.side_data["MOTION_VECTORS"]
    ours, theirs = np.frombuffer(side_data, _VECTOR), side_data.to_ndarray()
    assert ours.tolist() == theirs[["dst_x", "dst_y", "motion_x", "motion_y", "motion_scale"]].tolist()
