"""Objects' crops: cut upright at full size, from the sharper frame, and from a camera's `main_source`."""

from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from tests.support.patches import HEIGHT, RATE, WIDTH, picture, red_box, write_clip, write_turned
from tracklane.pipeline.domain.crops import Candidate, CropOrder
from tracklane.pipeline.video.connection import ReceivedPacket
from tracklane.pipeline.video.main_pictures import MainPictures
from tracklane.pipeline.video.object_crops import HeldFrames
from tracklane.pipeline.video.recording import Recording

PICTURE = np.array([WIDTH, HEIGHT] * 2)


def held_from(video, live=False):
    held = HeldFrames(live)
    for number, frame in enumerate(Recording(str(video))):
        held.add(number, frame, number / RATE)
    return held


def order(*frames, box=None):
    candidates = [Candidate(each, box or tuple(red_box(each) / PICTURE), 100) for each in frames]
    return CropOrder(1, "red", candidates, {"type": "classifier:types"})


def is_red(pixels):
    return (pixels[..., 0].astype(int) - pixels[..., 1] > 100).mean() > 0.9


@pytest.mark.parametrize("turns", range(4))
def test_a_crop_is_upright_and_at_full_size(turns):
    upright = picture(0)
    stored = np.ascontiguousarray(np.rot90(upright, -turns))
    video = write_clip(Path("a.mp4"), 2, size=stored.shape[:2], draw=lambda _: stored, qp="5")
    left, top, right, bottom = red_box(0)
    cut = held_from(write_turned(video, Path("b.mp4"), turns)).cut(order(0))
    assert np.abs(cut.pixels.astype(int) - upright[top:bottom, left:right]).mean() < 3


@pytest.mark.parametrize("blurred", [0, 1])
@pytest.mark.parametrize("kernel", [(9, 1), (1, 9)])
def test_the_sharper_candidate_is_cut(blurred, kernel):
    video = write_clip(
        Path("a.mp4"), 2, draw=lambda at: cv2.blur(picture(at), kernel if at == blurred else (1, 1)), qp="5"
    )
    assert held_from(video).cut(order(0, 1)).frame == 1 - blurred


@pytest.mark.parametrize("box", [(0, 0, 1, 1), (0.9999, 0.9999, 1, 1), (0, 0.5, 1, 0.5001), (1, 1, 1, 1)])
def test_any_box_gives_a_crop_and_none_is_a_full_frame(clip, box):
    pixels = held_from(clip).cut(order(0, box=box)).pixels
    assert pixels.size and max(pixels.shape) <= 512


def test_frames_are_let_go(clip):
    live, recording = held_from(clip, live=True), held_from(clip)
    assert live.cut(order(99)) and live.cut(order(70)) and not live.cut(order(50))
    recording.release(50)
    assert recording.cut(order(50)) and not recording.cut(order(49))


@pytest.mark.parametrize("skew", [-0.2, 0, 0.2])
def test_a_moving_object_is_found_in_a_main_stream_that_is_out_of_step(clip, skew):
    def large(frame):
        return cv2.resize(picture(frame), None, fx=2, fy=2)

    main, small = MainPictures(), held_from(clip)
    video = write_clip(Path("large.ts"), 45, size=(2 * HEIGHT, 2 * WIDTH), draw=large, preset="ultrafast")
    with av.open(video) as container:
        connection = SimpleNamespace(stream=container.streams.video[0])
        for number, packet in enumerate(container.demux()):
            main.receive(ReceivedPacket(connection, packet, number / RATE + skew, 0))
    for number in 15, 18, 35, 12:
        pixels = main.enlarge(small.cut(order(number)))
        assert pixels.shape == pytest.approx((320, 200, 3), abs=2) and is_red(pixels)
    assert main.enlarge(small.cut(order(90))) is None  # The stream has stalled.
    other = small.cut(order(20))
    assert main.enlarge(other._replace(pixels=np.ascontiguousarray(other.pixels[..., ::-1]))) is None
