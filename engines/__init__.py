"""What a model is at run time: detections, bundles, importers and runners. Knows no Redis and no cameras."""

import os

# Nothing phones home. These are read when the libraries load, so they are set before any of them does.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MAX_IMAGE_PIXELS = 250_000_000
os.environ["OPENCV_IO_MAX_IMAGE_PIXELS"] = str(MAX_IMAGE_PIXELS)

DEFAULT_MODEL = "facebook/detr-resnet-50"
BACKENDS = ("auto", "tensorrt", "openvino", "torch")
PRECISIONS = ("fp32", "fp16", "int8")
LAYOUTS = ("yolox", "yolov5", "yolov8", "nms-free")
NORMALISATIONS = ("0-1", "0-255", "bgr-0-255", "imagenet")
