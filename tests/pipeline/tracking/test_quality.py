"""The tracker's HOTA does not fall. Each bar is about one point under what the tracker scores."""

import numpy as np
import pytest

from tests.support import traffic
from tests.support.hota import hota, read_labels
from tracklane.pipeline.outputs.mot_text import read_detections
from tracklane.pipeline.tracking.replay import replay
from tracklane.pipeline.tracking.score_scale import ScoreScale

FPS = 30
PILLAR = (600, 720)
"""The left and right of something that hides whoever is behind it, in the synthetic scene's pixels."""


def crowded_street(seed, people=24, frames=450):
    """Returns the labels and the detections of people who cross a street, seen by a camera that sways.

    They pass behind each other and behind a pillar. The more a person is hidden, the weaker and rougher the
    detection, until there is none. Some detections are missing anyway, and some are of nothing.
    """
    random = np.random.RandomState(seed)  # Unlike a Generator's, its numbers are the same in every NumPy.
    feet = np.column_stack([random.uniform(0, 1280, people), random.uniform(350, 700, people)])
    sizes = feet[:, 1:] * random.uniform(0.27, 0.33, (people, 1)) * (0.4, 1)
    speeds = random.choice([-1, 1], people) * random.uniform(0.3, 0.9, people) * sizes[:, 1] / FPS
    is_behind = feet[:, 1, None] < feet[:, 1]
    ids = np.arange(1, people + 1)
    labels, detections = [], []
    for frame in range(1, frames + 1):
        speeds += random.normal(0, 0.04, people)
        feet[:, 0] += speeds
        corners = feet - sizes * (0.5, 1)
        hidden = hidden_shares(corners, sizes, is_behind)
        sway = 25 * np.sin(frame / 6), 8 * np.sin(frame / 4)
        boxes = np.hstack([corners + sway, sizes])
        labels.append(np.column_stack([np.full(people, frame), ids, boxes, np.ones(people)]))

        noise = random.normal(0, 1, (people, 4)) * np.tile(sizes, 2) * (0.02 + 0.06 * hidden[:, None])
        scores = np.clip(0.92 - 0.9 * hidden + random.normal(0, 0.05, people), 0, 1)
        found = (hidden < 0.8) & (random.uniform(size=people) > 0.05)
        detections.append(np.column_stack([np.full(people, frame), boxes + noise, scores])[found])
        false_box = [random.uniform(0, 1280), random.uniform(200, 500), 60, 150]
        detections.append([[frame, *false_box, random.uniform(0.1, 0.68)]])
    return np.vstack(labels), np.vstack(detections)


def hidden_shares(corners, sizes, is_behind):
    """Returns the largest share of each box that the pillar, or one box in front of it, covers."""
    ends = corners + sizes
    overlaps = np.minimum(ends[:, None], ends) - np.maximum(corners[:, None], corners)
    by_people = np.where(is_behind, overlaps.clip(0).prod(axis=2), 0).max(axis=1) / sizes.prod(axis=1)
    by_pillar = (ends[:, 0].clip(*PILLAR) - corners[:, 0].clip(*PILLAR)) / sizes[:, 0]
    return np.maximum(by_people, by_pillar)


def test_hota_on_a_synthetic_street():
    scenes = [crowded_street(seed) for seed in range(3)]
    videos = [(labels, replay(detections, FPS, ScoreScale())) for labels, detections in scenes]
    assert hota(*videos) > 80.9


def test_hota_on_mot17(shared_data):
    folders = [shared_data / "mot17" / f"MOT17-{number}" for number in ("02", "04", "09", "10")]
    videos = [
        (read_labels(folder / "gt.txt"), replay(read_detections(folder / "det.txt"), FPS, ScoreScale()))
        for folder in folders
    ]
    assert hota(*videos) > 71.1


def test_the_metric_itself_on_cases_worked_by_hand():
    labels = np.array([[frame, 1, 0, 0, 10, 10, 1] for frame in range(1, 5)], float)
    switched = labels.copy()
    switched[2:, 1] = 2
    assert hota((labels, labels)) == pytest.approx(100)
    assert hota((labels, switched)) == pytest.approx(100 * np.sqrt(1 / 2))  # Association is 1/2.
    assert hota((labels, labels[:2])) == pytest.approx(50)  # Detection and association are both 1/2.
    assert hota((labels, labels[:0])) == 0


def test_counts_and_routes_of_real_traffic_from_a_poor_detector(shared_data, tmp_path):
    vehicles = traffic.read_vehicles(shared_data)
    rendered = traffic.render(vehicles, shared_data, tmp_path / "road.mp4")
    counts, routes = traffic.error_shares(vehicles, rendered, seeds=range(16))
    assert counts < 0.02 and routes < 0.02
