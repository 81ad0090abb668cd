"""Which frames are chosen for the detector, in busy and in still scenes."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support.patches import HEIGHT, WIDTH, picture, texture, write_clip
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.schedule import DetectionSchedule

STILL = picture(0)
HEVC = {"codec": "libx265", "x265-params": "log-level=none"}


def busy(frame):
    return picture(frame, lambda n: [4 * n, 60, 100 + 4 * n, 220])


def chosen(setting="auto", frames=50, rate=30, **options):
    """Returns the numbers of the frames that are detected in a clip written with these options."""
    clip = write_clip(Path("clip.mkv"), frames, rate=rate, preset="veryfast", **options)
    meter, schedule, numbers = MotionMeter(), DetectionSchedule(setting), []
    for number, frame in enumerate(Recording(str(clip))):
        if schedule.is_due(frame, meter.measure(frame)):
            schedule.detected(frame)
            numbers.append(number)
    return numbers


@pytest.mark.parametrize(
    ("rate", "setting", "step"),
    [(30, "auto", 10), (25, "auto", 8), (7, "auto", 2), (1, "auto", 1), (30, 5, 5)],
)
def test_a_busy_scene_is_detected_steadily(rate, setting, step):
    assert chosen(setting, rate=rate, draw=busy) == list(range(0, 50, step))


def test_a_still_scene_is_detected_rarely_despite_noise_and_keyframes():
    noise = np.random.default_rng(0).normal(0, 6, (7, HEIGHT, WIDTH, 1))
    noisy = (STILL + noise).clip(0, 255).astype(np.uint8)
    assert chosen(frames=320, draw=lambda frame: noisy[frame % 7], b="500k") == [0, 10, 160, 310]


def test_still_frames_are_detected_ever_more_rarely_and_their_pixels_are_left_alone():
    clip = write_clip(Path("clip.mkv"), 2, draw=lambda frame: busy(20 * frame))
    same, other = Recording(str(clip))
    meter, schedule, times = MotionMeter(), DetectionSchedule("auto"), []
    for tick in range(2501):
        frame = replace(same, pts=tick / 10, first=tick == 0, still=0 < tick < 2500)
        # Had the schedule looked at this other picture, it would have seen a change.
        shown = replace(frame, decoded=other.decoded) if frame.still else frame
        if schedule.is_due(shown, meter.measure(shown)):
            schedule.detected(frame)
            times.append(frame.pts)
    assert times == pytest.approx([0, 0.3, 5.3, 10.6, 21.2, 42.4, 84.8, 144.8, 204.8, 250])


def test_something_large_and_faint_shows_through_noise_and_drifting_exposure():
    def draw(frame):
        pixels = STILL + np.random.default_rng(frame).normal(frame / 10, 6, (HEIGHT, WIDTH, 1))
        if frame >= 50:
            pixels[100:220, 400:440] += 12
        return pixels.clip(0, 255).astype(np.uint8)

    _, _, first, *_ = chosen(frames=60, draw=draw)
    assert 50 <= first <= 53


def test_a_fixed_interval_holds_in_a_still_scene():
    assert chosen(20, draw=lambda _: STILL) == [0, 20, 40]


def test_a_clock_in_the_picture_is_learnt_but_hides_nothing_else():
    def draw(frame):
        pixels = STILL.copy()
        cv2.putText(
            pixels, f"12:00:0{frame // 10 % 10}", (500, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3, 2
        )
        if frame >= 400:
            pixels[200:216, 400:408] = 0
        return pixels

    numbers = chosen(frames=410, rate=10, draw=draw)
    assert len([number for number in numbers if 150 <= number < 400]) <= 6 and 400 in numbers


@pytest.mark.parametrize("colour", [(170, 170, 170), (190, 100, 100)], ids=["lighter", "as bright"])
def test_something_small_in_a_still_scene_is_detected_at_once_and_then_again(colour):
    def draw(frame):
        pixels = np.full((HEIGHT, WIDTH, 3), 127, np.uint8)
        if frame >= 50:
            pixels[100:116, 300:308] = colour
        return pixels

    _, _, first, second = chosen(frames=100, draw=draw)
    assert 50 <= first <= 53 and second == first + 10


@pytest.mark.parametrize("encoding", [{}, {"sc_threshold": "0"}, {"bf": "3"}, HEVC], ids=str)
def test_a_cut_in_a_busy_scene_does_not_wait_for_the_interval(encoding):
    other = np.repeat(3 * texture(HEIGHT, WIDTH, 9), 3, axis=2)
    numbers = chosen(frames=20, draw=lambda frame: busy(frame) if frame < 13 else other, **encoding)
    assert numbers in ([0, 10, 13], [0, 10, 14])
