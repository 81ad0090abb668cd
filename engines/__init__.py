"""Models at run time: detections, bundles, importers and runners.

This package knows nothing of Redis or cameras.
"""

import os

# Nothing phones home. These are read when the libraries load, so they are set before any of them does.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # openvino-telemetry honours it from 2026.5 on.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MAX_IMAGE_PIXELS = 250_000_000
"""The most pixels that a still image may have. OpenCV refuses a larger one before it allocates memory."""
os.environ["OPENCV_IO_MAX_IMAGE_PIXELS"] = str(MAX_IMAGE_PIXELS)

DEFAULT_MODEL = "facebook/detr-resnet-50"

# The values of --backend, --precision, --task, --layout and --normalise.
BACKENDS = ("auto", "tensorrt", "openvino", "torch")
PRECISIONS = ("fp32", "fp16", "int8")
TASKS = ("detector", "classifier", "embedder")
LAYOUTS = ("yolox", "yolov5", "yolov8", "nms-free")
NORMALISATIONS = ("0-1", "0-255", "bgr-0-255", "imagenet", "inception")
