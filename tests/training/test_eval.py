"""`tracklane eval`, the scores behind it, and the thresholds that follow from them."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import tracklane
from tests.support.labelled import objects, write, write_coco, write_voc, write_yolo
from tracklane.engines.manifest import Size
from tracklane.training.datasets.images import Annotation, LabelledImage
from tracklane.training.scores import ImageDetections, PrecisionRecallCurve, score
from tracklane.training.train.bundling import choose_thresholds

FRAMES = [0, 10, 20, 30]


def evaluate(model, data):
    done = tracklane("eval", model.folder, "--data", data, "--json")
    return json.loads(done.stdout), done.stderr


def test_right_boxes_score_1_in_every_format(patch_model):
    write_coco("coco", "coco/a.json", FRAMES)
    write_voc("voc/images", "voc/annotations", FRAMES)
    write_yolo("yolo/images", "yolo/labels", FRAMES)
    write("yolo/classes.txt", "blue\nred")
    figures, _ = evaluate(patch_model, "coco")
    assert (figures["ap50"], figures["voc07"], figures["images"], figures["ap_small"]) == (1, 1, 4, None)
    assert figures["ap"] > 0.85
    assert evaluate(patch_model, "voc")[0] == figures
    table = tracklane("eval", patch_model.folder, "--data", "yolo").stdout.splitlines()[-2:]
    assert [row.split() for row in table] == [
        ["4", f"{100 * row['ap']:.1f}", "100.0", "100.0", row["name"]] for row in figures["classes"]
    ]


def test_shifted_boxes_and_unknown_classes_score_less(patch_model):
    def shifted(frame):
        (_, blue), (_, (left, top, right, bottom)) = objects(frame)
        return [("teal", blue), ("Red", (left + 24, top, right + 24, bottom))]

    write_coco("d", "d/a.json", FRAMES, label=shifted)
    figures, warning = evaluate(patch_model, "d/a.json")
    assert (figures["ap50"], figures["ap75"]) == (0.5, 0) and "no class 'teal'" in warning
    assert [(row["name"], row["ap50"]) for row in figures["classes"]] == [("Red", 1), ("teal", 0)]


def test_yolox_nano_scores_about_its_published_ap(shared_data, yolox):
    assert 0.25 < evaluate(yolox, shared_data / "coco")[0]["ap"] < 0.4


def box(n):
    return 100 * n, 0, 100 * n + 50, 50


def scored(annotations, guesses):
    found = ImageDetections(
        ["a"] * len(guesses), np.linspace(0.9, 0.1, len(guesses)), np.array(guesses, float)
    )
    return score([LabelledImage(Path(), Size(999, 999), annotations)], [found])


def test_voc07_by_hand():
    """A hit, a repeat of it, a miss and a hit, of three objects: precision 1 to 0.3, and 0.5 to 0.6."""
    scores = scored([Annotation("a", box(n)) for n in range(3)], [box(0), box(0), box(7), box(1)])
    assert scores.voc07 == pytest.approx((4 * 1 + 3 * 0.5) / 11, abs=1e-4)


@pytest.mark.parametrize("flag", ["difficult", "crowd"])
def test_ignored_objects_count_neither_found_nor_missed(flag):
    annotations = [Annotation("a", box(0)), *(Annotation("a", box(n), **{flag: True}) for n in (1, 2))]
    scores = scored(annotations, [box(1), box(0)])
    assert (scores.ap, scores.voc07, scores.classes[0].objects) == (1, 1, 1)


def test_the_threshold_separates_hits_from_misses():
    curve = PrecisionRecallCurve(np.array([0.5, 0.4, 0.2, 0.1]), np.array([True, True, False, False]), 2)
    thresholds = choose_thresholds([curve], 0.5)
    assert thresholds.weak < 0.2 < thresholds.confident < 0.4 < thresholds.certain
