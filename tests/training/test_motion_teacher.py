"""The labels that the `motion` model gives a student."""

from pathlib import Path

import numpy as np

from tests.support.roads import RED, Road, Thing
from tracklane.engines.boxes import iou
from tracklane.engines.store import get_bundle
from tracklane.training.specialise import motion_teacher
from tracklane.training.specialise.run_directory import RunKey, open_run_directory


def test_frames_from_all_over_the_footage_get_the_boxes_of_what_moves(monkeypatch):
    monkeypatch.setattr(motion_teacher, "MAX_LABELLED", 16)
    road = Road([Thing(20, 1, 50), Thing(120, 1, -50, colour=RED)], seconds=7, shadow=(12, 16))
    video, teacher = str(road.write(Path("road.mp4"), rate=10)), get_bundle("motion").manifest
    with open_run_directory(Path("out"), RunKey(video, "motion", ()), 0, lambda: 0) as directory:
        images = motion_teacher.label_by_motion(teacher, video, False, directory, seconds=1)
        assert 8 <= len(images) <= 16 and len(list(directory.work.rglob("*.jpg"))) == len(images)
        expected = motion_teacher.predict_from_labels(teacher, images)

    times = []
    for image in images:
        boxes = np.array([item.box for item in image.annotations if item.counts])
        times.append(1 + boxes[boxes[:, 1].argmin(), 2] / 50)  # By where the upper car's front is.
        assert len(boxes) == 2 and iou(road.boxes(times[-1]), boxes).max(axis=1).min() > 0.8
    assert times[0] < 2.5 and times[-1] > 6
    assert [len(each) for each in expected.detections] == [2] * len(images)
