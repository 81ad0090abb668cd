"""The vectors by which tracks are found again."""

import numpy as np
import pytest

from tests.support.finding import each_of, likenesses_of, read_people
from tracklane.engines.appearance import LENGTH, appearance_vector, space_of, unit
from tracklane.training.embedder.ranking import Found, ranks_of

RED, BLUE, GREY, GREEN = (190, 30, 30), (30, 50, 170), (150, 150, 150), (60, 130, 50)


def figure(top, bottom, background=GREY):
    crop = np.full((120, 60, 3), background, np.uint8)
    crop[:60, 14:46], crop[60:, 14:46] = top, bottom
    return crop


def likeness(first, second):
    return float(appearance_vector(first) @ appearance_vector(second))


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (900, 2), (31, 17), (1080, 1920)])
@pytest.mark.parametrize("levels", [(0, 1), (255, 256), (0, 256)])
def test_any_crop_gives_a_vector_of_unit_length(size, levels):
    vector = appearance_vector(np.random.default_rng(0).integers(*levels, (*size, 3), np.uint8))
    assert (vector.shape, vector.dtype) == ((LENGTH,), np.float32)
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)


def test_a_mirror_image_is_the_same_and_a_smaller_picture_nearly():
    crop = figure(RED, BLUE)
    crop[:, :25] = GREEN
    assert likeness(crop, crop[:, ::-1]) > 0.999
    assert likeness(crop, crop[::3, ::3]) > 0.95


def test_the_object_counts_for_more_than_its_background_or_the_light():
    crop = figure(RED, BLUE)
    same = [figure(RED, BLUE, GREEN), (crop * 0.9).astype(np.uint8)]
    others = [figure(BLUE, RED), figure(GREEN, BLUE)]
    assert min(likeness(crop, each) for each in same) > max(likeness(crop, each) for each in others)


@pytest.mark.parametrize("length", [12, 128, 2048])
def test_an_embedder_of_any_length_gives_a_third_of_the_likeness(length):
    crop = figure(RED, BLUE)
    row = np.random.default_rng(0).normal(size=length).astype(np.float32)
    vector, opposite = appearance_vector(crop, row), appearance_vector(crop, -5 * row)
    assert len(vector) <= LENGTH
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)
    assert vector @ opposite == pytest.approx(2 / 3 - 1 / 3, abs=0.02)


def test_long_rows_keep_their_likeness_when_they_are_shortened():
    crop = figure(RED, BLUE)
    first, noise = unit(np.random.default_rng(0).normal(size=(2, 768)).astype(np.float32))
    second = unit(first + noise / 2)
    found = appearance_vector(crop, first) @ appearance_vector(crop, second)
    assert found == pytest.approx(2 / 3 + first @ second / 3, abs=0.02)


def test_stored_vectors_can_still_be_compared_with_new_ones():
    """If this fails, the space needs a new name, and histories need the old one too."""
    crop = figure(RED, BLUE)
    assert (space_of(None), space_of("abc")) == ("colour-1", "colour-1+abc")
    assert appearance_vector(crop)[::64] == pytest.approx([-0.0086, 0.0444, -0.0281, 0.0182], abs=2e-3)
    row = np.arange(300, dtype=np.float32)
    assert appearance_vector(crop, row)[::64] == pytest.approx([0.0242, 0.1087, -0.0445, 0.0163], abs=2e-3)


def test_labelled_people_are_found_again(shared_data):
    videos = ("PETS09-S2L1", "MOT16-09")
    people = [each for name in videos for each in read_people(shared_data / f"video/{name}.mp4")]
    found = Found.of(ranks_of(likenesses_of(people, each_of(appearance_vector))))
    assert len(people) == 41
    assert found.first > 0.59
    assert found.among_five > 0.935
