"""Which frames are chosen for the detector, in busy and in still scenes."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from msgspec import structs

from tests.support.patches import HEIGHT, THRESHOLDS, WIDTH, picture, texture, write_clip, write_turned
from tracklane.engines.manifest import InputSpec, Manifest, Size
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.ground import Ground
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.pace import Demand
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.schedule import DetectionSchedule

STILL = picture(0)
HEVC = {"codec": "libx265", "x265-params": "log-level=none"}
TRANSFORMER = Manifest(
    name="detr",
    origin="",
    importer="huggingface",
    labels=("person",),
    input=InputSpec("stretch", (Size(384, 672),)),
    thresholds=THRESHOLDS,
)
SQUARE = ((0, 0), (1, 0), (1, 1), (0, 1))


def busy(frame):
    return picture(frame, lambda n: [4 * n, 60, 100 + 4 * n, 220])


def chosen(setting="auto", frames=50, rate=30, demand=None, quarter_turns=0, **options):
    """Returns the numbers of the frames that are detected in a clip written with these options."""
    clip = write_clip(Path("clip.mkv"), frames, rate=rate, preset="veryfast", **options)
    if quarter_turns:
        write_turned(clip, clip := Path("turned.mp4"), quarter_turns)
    meter, schedule, numbers = (
        MotionMeter(),
        DetectionSchedule(setting, demand=lambda: demand or Demand()),
        [],
    )
    for number, frame in enumerate(Recording(str(clip))):
        if schedule.is_due(frame, meter.measure(frame)):
            schedule.detected(frame)
            numbers.append(number)
    return numbers


@pytest.mark.parametrize(
    ("rate", "setting", "first_step", "step"),
    [(30, "auto", 10, 15), (10, "auto", 3, 5), (4, "auto", 1, 1), (1, "auto", 1, 1), (30, 5, 5, 5)],
)
def test_a_busy_scene_is_confirmed_soon_and_then_detected_steadily(rate, setting, first_step, step):
    assert chosen(setting, rate=rate, draw=busy) == [0, *range(first_step, 50, step)]


@pytest.mark.parametrize(
    ("demand", "step"),
    [
        (Demand(model=TRANSFORMER), 18),
        (Demand(model=structs.replace(TRANSFORMER, importer="onnx_file")), 15),
        (Demand(shapes=Shapes({"near": ((0.3, 0), (0.3, 1))}), model=TRANSFORMER), 10),
        (Demand(shapes=Shapes({"far": ((0.9, 0), (0.9, 1))})), 15),
        (Demand(shapes=Shapes(zones={"all": Zone(list(SQUARE))})), 10),
        (Demand(shapes=Shapes(ignore={"all": list(SQUARE)})), 15),
        (Demand(CameraOptions(ground=Ground(SQUARE, SQUARE))), 10),
    ],
    ids=["costly model", "cheap model", "near a line", "far from it", "in a zone", "in a mask", "speeds"],
)
def test_the_pace_suits_the_model_and_what_is_counted(demand, step):
    assert chosen(demand=demand, draw=busy) == [0, *range(10, 50, step)]


@pytest.mark.parametrize(("model", "step"), [(None, 10), (TRANSFORMER, 15)], ids=["cheap", "costly"])
def test_video_without_motion_vectors_is_detected_more_often(model, step):
    assert chosen(demand=Demand(model=model), draw=busy, **HEVC) == [0, *range(10, 50, step)]


@pytest.mark.parametrize(("line", "step"), [(((0, 0.7), (1, 0.7)), 10), (((0, 0.1), (1, 0.1)), 15)])
def test_lines_are_on_the_upright_picture(line, step):
    demand = Demand(shapes=Shapes({"line": line}))
    assert chosen(demand=demand, draw=busy, quarter_turns=1) == [0, *range(10, 50, step)]


def test_something_that_appears_at_a_line_cuts_a_long_gap_short():
    def draw(frame):
        pixels = busy(frame)
        if frame >= 28:
            pixels[100:140, 580:600] = texture(40, 20, frame)
        return pixels

    demand = Demand(shapes=Shapes({"door": ((0.9, 0), (0.9, 1))}))
    assert chosen(demand=demand, draw=draw) == [0, 10, 25, 28, 38, 48]


@pytest.mark.parametrize("encoding", [{}, HEVC], ids=["vectors", "flow"])
def test_something_fast_is_detected_more_often(encoding):
    def draw(frame):
        return picture(frame, lambda n: [14 * n, 60, 160 + 14 * n, 220])

    gaps = np.diff(chosen(frames=34, draw=draw, **encoding))
    assert len(gaps) >= 4 and gaps[1:].min() >= 5 and gaps[1:].max() <= 7


def test_a_still_scene_is_detected_rarely_despite_noise_and_keyframes():
    noise = np.random.default_rng(0).normal(0, 6, (7, HEIGHT, WIDTH, 1))
    noisy = (STILL + noise).clip(0, 255).astype(np.uint8)
    assert chosen(frames=320, draw=lambda frame: noisy[frame % 7], b="500k") == [0, 10, 160, 310]


def test_still_frames_are_detected_once_a_minute_and_their_pixels_are_left_alone():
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
    assert times == pytest.approx([0, 0.3, 20.3, 80.3, 140.3, 200.3, 250])


def test_a_stir_too_small_for_the_coarse_grid_is_detected_confirmed_and_detected_again_at_rest():
    (same,) = Recording(str(write_clip(Path("clip.mkv"), 1)))
    meter, schedule, times = MotionMeter(), DetectionSchedule("auto"), []
    for tick in range(80):
        frame = replace(same, pts=tick / 10, first=tick == 0, still=0 < tick < 20 or tick >= 45)
        if schedule.is_due(frame, meter.measure(frame)):
            schedule.detected(frame)
            times.append(frame.pts)
    assert times == pytest.approx([0, 0.3, 2, 2.3, 4.5])


def test_new_settings_do_not_wait_for_a_still_scene_s_next_detection():
    (same,) = Recording(str(write_clip(Path("clip.mkv"), 1)))
    meter, times, demand = MotionMeter(), [], Demand()
    schedule = DetectionSchedule("auto", demand=lambda: demand)
    for tick in range(40):
        demand = Demand(CameraOptions(min_score=0.3 if tick < 20 else 0.2))
        frame = replace(same, pts=tick / 10, first=tick == 0, still=tick > 0)
        if schedule.is_due(frame, meter.measure(frame)):
            schedule.detected(frame)
            times.append(frame.pts)
    assert times == pytest.approx([0, 0.3, 2])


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
