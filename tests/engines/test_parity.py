"""Each back end against the model's own reference, on real pictures."""

import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from transformers import AutoImageProcessor, DetrForObjectDetection

from tests.support.agreement import assert_agree
from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.torch.cpu_runner import TorchCpuRunner
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector
from tracklane.engines.manifest import Size
from tracklane.engines.samples import demo_video


def street(size, milliseconds=4800):
    capture = cv2.VideoCapture(str(demo_video()))
    capture.set(cv2.CAP_PROP_POS_MSEC, milliseconds)
    return cv2.cvtColor(cv2.resize(capture.read()[1], size[::-1]), cv2.COLOR_BGR2RGB)


@pytest.mark.parametrize("size", [Size(320, 800), Size(480, 640)])
def test_detr_matches_transformers(detr, size):
    picture = street(size)
    processor, model = (
        AutoImageProcessor.from_pretrained(DEFAULT_MODEL),
        DetrForObjectDetection.from_pretrained(DEFAULT_MODEL),
    )
    with torch.no_grad():
        output = model(**processor(picture, do_resize=False, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(output, 0.5)
    labels = [model.config.id2label[index] for index in theirs["labels"].tolist()]
    reference = Detections.of(theirs["boxes"].clip(0, 1), theirs["scores"], labels)

    (exact,) = Detector(detr.manifest, TorchCpuRunner(detr)).detect([picture], size)
    assert_agree(exact, reference, sure=0.98, min_iou=0.999, score_margin=1e-3)
    # OpenVINO computes in INT8 on x86.
    (fast,) = Detector(detr.manifest, open_runner(detr, "openvino")).detect([picture], size)
    assert_agree(fast, reference, sure=0.98, min_iou=0.9, score_margin=0.05)


def test_the_yolox_graph_matches_the_original_file(shared_data, yolox):
    picture = street(Size(416, 416))
    original = onnxruntime.InferenceSession(shared_data / "models/yolox_nano.onnx")
    ((raw,),) = original.run(
        None, {"images": picture[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32)}
    )
    cells = np.array(
        [(x, y, step) for step in (8, 16, 32) for y in range(416 // step) for x in range(416 // step)]
    )
    centres, sizes = (raw[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(raw[:, 2:4]) * cells[:, 2:]
    scores = raw[:, 4] * raw[:, 5:].max(axis=1)
    batch = np.stack([np.zeros_like(picture), picture])

    for rows in (
        onnxruntime.InferenceSession(yolox.graph).run(None, {"pictures": batch})[0][1],
        TorchCpuRunner(yolox).run(batch)[1],
    ):
        np.testing.assert_allclose(
            rows[:, :4], np.hstack([centres - sizes / 2, centres + sizes / 2]), atol=0.05
        )
        np.testing.assert_allclose(rows[:, 4], scores, atol=1e-4)
        assert (rows[:, 5] == raw[:, 5:].argmax(axis=1))[scores > 0.05].all()


def test_yolox_on_openvino_matches_torch(yolox):
    picture = street(Size(816, 1920))
    found, reference = (
        Detector(yolox.manifest, runner).detect_image(picture)
        for runner in (open_runner(yolox, "openvino"), TorchCpuRunner(yolox))
    )
    assert_agree(found, reference, sure=0.5, min_iou=0.9, score_margin=0.05)


def test_lanes_and_batch_rows_do_not_mix(patch_model):
    runner = open_runner(patch_model, "openvino")
    together = threading.Barrier(runner.lanes)

    def lane(number):
        pictures = np.zeros((3, 144, 256, 3), np.uint8)
        lefts = [10 * row + number for row in range(3)]
        for picture, left in zip(pictures, lefts, strict=True):
            picture[20:40, left : left + 8, 0] = 255
        together.wait()
        return all(runner.run(pictures)[:, 0, 0].tolist() == lefts for _ in range(20))

    with ThreadPoolExecutor(runner.lanes) as pool:
        assert all(pool.map(lane, range(runner.lanes)))
