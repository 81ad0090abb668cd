"""The baseline of `detectors.py`: torchvision's FasterRCNN with a 64-channel FPN on timm's ResNet-18.

It is trained with AdamW, in batches of two, on images whose short side is 320 pixels.
"""

import math
import random
import sys
import time

import timm
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN

from tracklane.training.scores import ImageDetections

LEARNING_RATE = 5e-4


def read_tensor(image):
    """Returns the image as (3, height, width) float32 RGB, from 0 to 1."""
    return torch.from_numpy(image.read()).permute(2, 0, 1) / 255


def example(image, labels):
    """Returns an image and its targets as torchvision takes them, mirrored half of the time."""
    pixels = read_tensor(image)
    boxes = torch.tensor([item.box for item in image.annotations]).reshape(-1, 4).float()
    if random.random() < 0.5:
        pixels = pixels.flip(2)
        boxes[:, ::2] = image.size.width - boxes[:, [2, 0]]
    class_ids = torch.tensor([labels.index(item.label) for item in image.annotations]).long()
    return pixels, {"boxes": boxes, "labels": class_ids}


def train_and_detect(training, tested, minutes):
    """Trains on the `training` images for `minutes`, and returns the detections in each `tested` image."""
    torch.manual_seed(0)
    random.seed(0)
    labels = ["", *sorted({item.label for image in training for item in image.annotations})]
    body = timm.create_model("resnet18.a1_in1k", pretrained=True)
    backbone = BackboneWithFPN(body, {f"layer{n + 1}": str(n) for n in range(4)}, [64, 128, 256, 512], 64)
    anchors = AnchorGenerator(((16,), (32,), (64,), (128,), (256,)), ((0.5, 1, 2),) * 5)
    model = FasterRCNN(
        backbone, len(labels), min_size=320, rpn_anchor_generator=anchors, box_batch_size_per_image=128
    )
    optimiser = torch.optim.AdamW(model.parameters())
    began = time.monotonic()
    steps = 0
    while (progress := (time.monotonic() - began) / (60 * minutes)) < 1:
        warm_up = min(1, 0.05 + 20 * progress)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * warm_up * (1 + math.cos(math.pi * progress)) / 2
        pictures, targets = zip(
            *(example(image, labels) for image in random.sample(training, 2)), strict=True
        )
        sum(model(list(pictures), list(targets)).values()).backward()
        optimiser.step()
        optimiser.zero_grad()
        steps += 1
    print(f"torchvision: {steps} steps", file=sys.stderr)
    with torch.no_grad():
        results = [model.eval()([read_tensor(image)])[0] for image in tested]
    return [
        ImageDetections([labels[n] for n in each["labels"]], each["scores"].numpy(), each["boxes"].numpy())
        for each in results
    ]
