"""Which parts of a picture get crops, and what a crop holds."""

import math
from dataclasses import replace

import av
import cv2
import msgspec
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter
from hypothesis import given
from hypothesis import strategies as st

from tests.support.patches import texture
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.domain.far import FarState
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE
from tracklane.pipeline.domain.stage_messages import PackedMotion, encode
from tracklane.pipeline.video.far.cutting import cut_crop
from tracklane.pipeline.video.far.layout import MAX_CROPS, CropLayout
from tracklane.pipeline.video.far.planner import CropPlanner
from tracklane.pipeline.video.frames import DecodedPicture, Frame
from tracklane.pipeline.video.motion import MotionMeter

HEIGHT, WIDTH = 540, 960
INPUT = Size(144, 256)
MODEL = InputSpec("letterbox", (INPUT,))
GROUND = texture(HEIGHT, WIDTH, 0)[..., 0] + np.uint8(130)
LOOKS_A_SECOND = 3


def frame_of(pixels, look=0, quarter_turns=0):
    image = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "gray" if pixels.ndim == 2 else "rgb24")
    decoded = DecodedPicture(image, Size(*pixels.shape[:2]), quarter_turns, None)
    return Frame(decoded, look / LOOKS_A_SECOND, first=False, reordered=False)


def scene(*figures):
    """Draws figures, each given as left, top and height, on the ground."""
    pixels = GROUND.copy()
    for left, top, height in figures:
        pixels[top : top + height, left : left + height // 2] = texture(height, height // 2, 1)[..., 0]
    return pixels


def walker(look, left=200, top=100, height=36):
    return left + height // 5 * look, top, height


def crops_of(draw, looks, planner=None, model=MODEL):
    planner, crops = planner or CropPlanner(), []
    for look in range(looks) if isinstance(looks, int) else looks:
        planner.look(frame_of(draw(look), look), model)
        crops.append(planner.crops)
    return crops


def hold(crops, figure):
    left, top, height = figure
    box = np.array([left, top, left + height // 2, top + height]) / [WIDTH, HEIGHT, WIDTH, HEIGHT]
    return any((crop[:2] <= box[:2]).all() and (box[2:] <= crop[2:]).all() for crop in crops)


def test_a_far_walker_is_always_in_a_crop_that_seldom_moves():
    crops = crops_of(lambda look: scene(walker(look)), 45)
    assert all(hold(crops[look], walker(look)) for look in range(1, 45))
    assert len(set(crops)) < 12 and max(map(len, crops)) == 1


def test_far_groups_get_a_crop_each_and_a_near_object_none():
    def figures(look):
        return walker(look, 20, 30), walker(look, 780, 470, 24), walker(look // 2 + look, 150, 250, 200)

    *_, crops = crops_of(lambda look: scene(*figures(look)), 9)
    assert len(crops) == 2 and [hold(crops, each) for each in figures(8)] == [True, True, False]


@pytest.mark.parametrize("resumed", [False, True])
def test_a_crop_stays_while_its_object_rests_and_goes_when_it_has_gone(resumed):
    def draw(look):
        return scene(walker(min(look, 12))) if look < 90 else GROUND

    planner = CropPlanner()
    crops_of(draw, 13, planner)
    if resumed:
        planner = CropPlanner(msgspec.json.decode(msgspec.json.encode(planner.save()), type=FarState))
    crops = crops_of(draw, range(13, 120), planner)
    assert all(hold(each, walker(12)) for each in crops[: 90 - 13]) and not crops[-1]


def clock(look):
    return cv2.putText(GROUND.copy(), f"12:00:{look:02}", (20, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, 0, 2)


def rain(look):
    pixels = GROUND.copy()
    for x, y in np.random.default_rng(look).integers(0, (WIDTH, HEIGHT), (8, 2)).tolist():
        cv2.line(pixels, (x, y), (x + 4, y + 24), 255, 2)
    return pixels


def noise(look):
    return GROUND + np.random.default_rng(look).integers(0, 50, GROUND.shape, np.uint8)


def leaves(look):
    return scene((400 + round(7 * math.sin(look)), 100, 36))


def pan(look):
    return np.roll(scene((100, 100, 36), (600, 400, 30)), 7 * look, axis=1)


@pytest.mark.parametrize("draw", [clock, rain, noise, leaves, pan, lambda _: GROUND])
def test_change_that_is_no_far_object_soon_gets_no_crops(draw):
    assert not any(crops_of(draw, 45)[25:])


def test_a_picture_with_no_pixels_to_spare_gets_no_crops():
    """This is also what comes of a GPU's decoder, which scales the picture for the model."""
    planner = CropPlanner()
    for look in range(6):
        frame = frame_of(cv2.resize(scene(walker(look, height=80)), INPUT[::-1]), look)
        planner.look(replace(frame, decoded=frame.decoded._replace(stored=Size(HEIGHT, WIDTH))), MODEL)
    assert not planner.crops


def test_a_gap_of_hours_is_crossed():
    looks = [0, 1, 2, 100_000, 100_001, 100_002]
    crops = crops_of(lambda look: scene(walker(looks.index(look))), looks)
    assert hold(crops[-1], walker(5))


def test_a_model_that_stretches_gets_crops_in_their_true_shape():
    *_, (crop,) = crops_of(lambda look: scene(walker(look)), 5, model=InputSpec("stretch", (Size(192, 192),)))
    assert (crop[2] - crop[0]) * WIDTH == pytest.approx((crop[3] - crop[1]) * HEIGHT)


@given(st.lists(st.tuples(st.floats(0, 240), st.floats(0, 120), st.floats(2, 24)), min_size=1, max_size=20))
def test_crops_are_few_and_inside_the_picture_and_stay_while_nothing_moves(figures):
    boxes = np.array([[x, y, x + height / 2, y + height] for x, y, height in figures])
    layout, heights = CropLayout(INPUT, (256, 144), max_zoom=8), boxes[:, 3] - boxes[:, 1]
    crops = layout.cover(boxes, heights, np.zeros((0, 4)))
    assert 1 <= len(crops) <= MAX_CROPS and (crops >= 0).all() and (crops[:, 2:] <= (256.001, 144.001)).all()
    assert all(crop in crops.tolist() for crop in layout.cover(boxes, heights, crops).tolist())


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("aspect", [None, 2.0])
def test_a_crop_shows_its_part_of_the_upright_picture(quarter_turns, aspect):
    pixels = np.dstack([3 * texture(240, 240, seed) for seed in range(3)])
    frame = replace(frame_of(pixels, quarter_turns=quarter_turns), stated_aspect=aspect)
    part = frame.scaled(VideoReformatter(), frame.size, "rgb24")[24:96, 120:192]
    crop = cut_crop(frame, (0.5, 0.1, 0.8, 0.4), Size(72, 256))
    assert crop.pixels.shape == (72, 144 if aspect else 72, 3)
    assert cv2.absdiff(cv2.resize(crop.pixels, (72, 72), interpolation=cv2.INTER_AREA), part).mean() < 4


def test_the_tracker_gets_a_far_objects_own_motion():
    meter, crop = MotionMeter(), (0.15, 0.1, 0.35, 0.3)
    for look in range(2):
        motion = meter.measure(frame_of(scene((200 + 2 * look, 96, 48)), look), [crop])
    cells = msgspec.msgpack.decode(encode(PackedMotion.pack(motion)), type=PackedMotion).unpack().cells
    rows, columns, _ = cells.shape
    on_it, beside = (cells[120 * rows // HEIGHT, x * columns // WIDTH] for x in (214, 250))
    np.testing.assert_allclose([on_it, beside], [[2 * STEPS_PER_PICTURE / WIDTH, 0], [0, 0]], atol=8)
