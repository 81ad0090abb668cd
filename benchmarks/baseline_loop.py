"""The loop that users write today: cv2.VideoCapture, the model in OpenVINO, and BoT-SORT.

With --stride, the frames between detections are only grabbed, and given the last boxes.
Runs in the peers' environment and imports nothing of Tracklane. Writes NAME.jsonl as `tracklane run` does.
"""

import argparse
import json
import os
import time
from pathlib import Path

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import cv2
import numpy as np
import openvino
import supervision
from trackers import BoTSORTTracker


class Yolox:
    """The original ONNX file, fed and decoded as its authors describe."""

    weak, confident, activation, overlap = 0.1, 0.45, 0.5, 0.45

    def __init__(self, path, _aspect):
        self.engine = openvino.compile_model(path, "CPU")
        self.side = self.engine.input(0).shape[2]
        levels = [(stride, range(self.side // stride)) for stride in (8, 16, 32)]
        self.cells = np.array([(x, y, stride) for stride, span in levels for y in span for x in span])

    def people(self, frame):
        scale = self.side / max(frame.shape[:2])
        small = cv2.resize(frame, None, fx=scale, fy=scale)
        padded = np.full((self.side, self.side, 3), 114, np.uint8)
        padded[: small.shape[0], : small.shape[1]] = small
        output = self.engine(padded.transpose(2, 0, 1)[None].astype(np.float32))[0][0]
        scores = output[:, 4] * output[:, 5]
        output, cells, scores = (array[scores >= self.weak] for array in (output, self.cells, scores))
        centres, sizes = (output[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(output[:, 2:4]) * cells[:, 2:]
        return np.hstack([centres - sizes / 2, centres + sizes / 2]) / scale, scores


class Detr:
    """The graph of Tracklane's bundle, in floating point or quantised, at the sizes that Tracklane uses."""

    weak, confident, activation, overlap = 0.5, 0.9, 0.95, 0.6

    def __init__(self, path, aspect):
        self.height, self.width = (384, 672) if aspect > 1.5 else (480, 640)
        model = openvino.Core().read_model(path)
        model.reshape([1, self.height, self.width, 3])
        self.engine = openvino.compile_model(model, "CPU")

    def people(self, frame):
        small = cv2.cvtColor(cv2.resize(frame, (self.width, self.height)), cv2.COLOR_BGR2RGB)
        output = self.engine(small[None])[0][0]
        output = output[(output[:, 5] == 1) & (output[:, 4] >= self.weak)]
        return output[:, :4] * np.tile(
            [frame.shape[1] / self.width, frame.shape[0] / self.height], 2
        ), output[:, 4]


def track(capture, detector, stride, results):
    tracker = BoTSORTTracker(
        frame_rate=capture.get(cv2.CAP_PROP_FPS) / stride,
        track_activation_threshold=detector.activation,
        high_conf_det_threshold=detector.confident,
        enable_cmc=False,
    )
    number = 0
    while capture.grab():
        if number % stride == 0:
            boxes, scores = detector.people(capture.retrieve()[1])
            found = supervision.Detections(boxes, confidence=scores, class_id=np.zeros(len(scores), int))
            tracked = tracker.update(found.with_nms(detector.overlap))
            pairs = (
                zip(tracked.tracker_id.tolist(), tracked.xyxy.tolist(), strict=True) if len(tracked) else ()
            )
            objects = [{"id": identity, "box": box} for identity, box in pairs if identity >= 0]
        print(json.dumps({"frame": number, "published": time.time(), "objects": objects}), file=results)
        number += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=["yolox", "detr"])
    parser.add_argument("graph")
    parser.add_argument("out", type=Path)
    parser.add_argument("cameras", nargs="+", metavar="NAME=FILE")
    parser.add_argument("--stride", type=int, default=1)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    detector = None
    for camera in arguments.cameras:
        name, _, file = camera.partition("=")
        capture = cv2.VideoCapture(file)
        aspect = capture.get(cv2.CAP_PROP_FRAME_WIDTH) / capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        detector = detector or {"yolox": Yolox, "detr": Detr}[arguments.family](arguments.graph, aspect)
        with (arguments.out / f"{name}.jsonl").open("w", buffering=1) as results:
            track(capture, detector, arguments.stride, results)


if __name__ == "__main__":
    main()
