"""torchvision's FasterRCNN with a 64-channel FPN on timm's ResNet-18: short side 320, AdamW, batch 2."""

import math
import random
import sys
import time

import timm
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN

from tracklane.training.scores import Found

RATE = 5e-4


def tensor_of(image):
    return torch.from_numpy(image.read()).permute(2, 0, 1) / 255


def example(image, labels):
    pixels, boxes = (
        tensor_of(image),
        torch.tensor([item.box for item in image.annotations]).reshape(-1, 4).float(),
    )
    if random.random() < 0.5:
        pixels, boxes[:, ::2] = pixels.flip(2), image.size.width - boxes[:, [2, 0]]
    return pixels, {
        "boxes": boxes,
        "labels": torch.tensor([labels.index(item.label) for item in image.annotations]).long(),
    }


def train_and_detect(training, tested, minutes):
    torch.manual_seed(0)
    random.seed(0)
    labels = ["", *sorted({item.label for image in training for item in image.annotations})]
    body = timm.create_model("resnet18.a1_in1k", pretrained=True)
    backbone = BackboneWithFPN(body, {f"layer{n + 1}": str(n) for n in range(4)}, [64, 128, 256, 512], 64)
    anchors = AnchorGenerator(((16,), (32,), (64,), (128,), (256,)), ((0.5, 1, 2),) * 5)
    model = FasterRCNN(
        backbone, len(labels), min_size=320, rpn_anchor_generator=anchors, box_batch_size_per_image=128
    )
    optimiser, began, steps = torch.optim.AdamW(model.parameters()), time.monotonic(), 0
    while (progress := (time.monotonic() - began) / (60 * minutes)) < 1:
        optimiser.param_groups[0]["lr"] = (
            RATE * min(1, 0.05 + 20 * progress) * (1 + math.cos(math.pi * progress)) / 2
        )
        pictures, targets = zip(
            *(example(image, labels) for image in random.sample(training, 2)), strict=True
        )
        sum(model(list(pictures), list(targets)).values()).backward()
        optimiser.step()
        optimiser.zero_grad()
        steps += 1
    print(f"torchvision: {steps} steps", file=sys.stderr)
    with torch.no_grad():
        results = [model.eval()([tensor_of(image)])[0] for image in tested]
    return [
        Found([labels[n] for n in each["labels"]], each["scores"].numpy(), each["boxes"].numpy())
        for each in results
    ]
