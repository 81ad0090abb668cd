"""The papers' networks: their sizes, and their results beside torchvision's with the same weights."""

import contextlib
import hashlib
import json
from collections import OrderedDict
from pathlib import Path

import msgspec
import pytest
import torch
from msgspec.structs import replace
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import roi_heads
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign, batched_nms, clip_boxes_to_image
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training import trained
from tracklane.training.detectors import FAMILIES, family_class, ssd
from tracklane.training.parts import rpn, svd
from tracklane.training.parts.backbones import open_backbone
from tracklane.training.parts.ground_truth import GroundTruth

BOXES = torch.tensor([[20.0, 30, 90, 120], [60, 10, 125, 70]])


def paper(family, classes=20, **changes):
    """Builds a family's published network, with these changes to its design."""
    network_class = family_class(family)
    return network_class(
        replace(network_class.paper_design(network_class.PAPER_SIZE, classes), **changes), classes
    ).eval()


def outline(family, classes=20, **changes):
    """Builds what `paper` does without allocating its weights."""
    with torch.device("meta"):
        return paper(family, classes, **changes)


def blank(side):
    return torch.zeros(1, side, side, 3, dtype=torch.uint8, device="meta")


def parameters(network):
    return sum(each.numel() for each in network.parameters())


@pytest.mark.parametrize(
    ("family", "classes", "count"),
    [
        ("fast-rcnn", 20, 134_690_729),
        ("faster-rcnn", 20, 137_078_239),
        ("ssd", 20, 26_285_486),
        ("yolov1", 20, 271_703_550),
        ("yolov2", 80, 50_962_889),
        ("yolov3", 80, 61_949_149),
    ],
)
def test_parameter_counts(family, classes, count):
    assert parameters(outline(family, classes)) == count


@pytest.mark.parametrize(
    ("family", "side", "count"),
    [("ssd", 300, 8732), ("yolov1", 448, 98), ("yolov2", 416, 845), ("yolov3", 416, 10_647)],
)
def test_box_counts(family, side, count):
    boxes, scores = outline(family).detect(blank(side))
    assert (boxes.shape, scores.shape) == ((1, count, 4), (1, count, 20))


def test_fpns_anchors_and_levels():
    network = outline("fpn")
    assert sum(len(level.anchors) for level in network.rpn(network.feature_maps(blank(800))[0])) == 159_882
    regions = torch.tensor([[0.0, 0, side, side] for side in (224, 223, 112, 10, 2000)])
    assert network.head.pooler.stride_for(regions).tolist() == [16, 8, 8, 4, 32]


def test_the_other_sizes_that_the_papers_state():
    rcnn = outline("rcnn")
    assert (rcnn.regressors.in_features, rcnn.svms.in_features) == (6 * 6 * 256, 4096)
    assert list(svd.default_ranks(outline("fast-rcnn")).values()) == [1024, 256]
    assert outline("yolov2", passthrough="").joined[0].in_channels == 3072
    assert [head.body[0].in_channels for head in outline("yolov3").heads] == [1024, 768, 384]
    first, *_, last = ssd.default_boxes(ssd.VOC_SIZES)
    assert (first[0], last[1][0]) == ((30, 30), pytest.approx((264 * 315) ** 0.5))


def test_a_backbone_without_a_needed_stride_is_refused():
    with pytest.raises(UserError, match=r"stride 4, and test_vit has only \[16\]"):
        open_backbone("timm/test_vit", (4, 8), False, None)
    with pytest.raises(UserError, match="Did you mean 'resnet18'"):
        open_backbone("resnet-18", (16,), False, None)


@pytest.mark.parametrize(
    "name", ["test_convnext", "test_efficientnet", "test_vit", "swin_tiny_patch4_window7_224"]
)
def test_other_architectures_serve_as_backbones(name):
    backbone = open_backbone(name, (16,), False, None)
    assert backbone(torch.zeros(1, 64, 160, 3))[0].shape == (1, backbone.channels[0], 4, 10)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "student"])
def test_the_papers_settings_give_finite_losses_with_and_without_objects(family):
    """It uses a small backbone, and a small input except for SSD, whose anchors fix its size."""
    side = 300 if family == "ssd" else 128
    narrow = {"head_width": 64} if family in ("fast-rcnn", "faster-rcnn") else {}
    network = paper(family, 2, backbone="test_resnet", size=Size(side, side), **narrow).train()
    images = torch.randint(256, (1, side, side, 3), dtype=torch.uint8)
    image_size = torch.tensor([side, side]).float()
    for count in (2, 0):
        losses = network(
            images, [GroundTruth(BOXES[:count], torch.arange(count), image_size, proposals=BOXES + 2)]
        )
        assert all(loss.isfinite() and loss.requires_grad for loss in losses.values())
        assert (sum(losses.values()) > 0) == (count > 0 or family != "ssd")


def copy_weights(sources, targets):
    """Copies convolutions and linear layers from some modules to others, in the order of their listing."""
    layers = [
        [layer for part in parts for layer in part.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        for parts in (sources, targets)
    ]
    for source, target in zip(*layers, strict=True):
        target.load_state_dict(source.state_dict())


def top_detections(network, images, min_score, nms_iou):
    """Returns the boxes, scores and classes (from 1) of the first image's best 20 detections after NMS."""
    boxes, scores = (each[0] for each in network.detect(images))
    boxes = boxes if boxes.ndim == 3 else boxes[:, None].expand(-1, scores.shape[1], -1)
    rows, classes = (scores > min_score).nonzero().T
    boxes, scores = clip_boxes_to_image(boxes[rows, classes], images.shape[1:3]), scores[rows, classes]
    kept = batched_nms(boxes, scores, classes, nms_iou)[:20]
    return boxes[kept], scores[kept], classes[kept] + 1


def assert_same(ours, theirs):
    expected = tuple(theirs[name][:20] for name in ("boxes", "scores", "labels"))
    torch.testing.assert_close(ours, expected, atol=2e-3, rtol=1e-4)


@torch.no_grad()
def test_ssd_is_torchvisions():
    torch.manual_seed(0)
    # torchvision caps the default boxes at the picture's side.
    capped = tuple(
        tuple((min(w, 300), min(h, 300)) for w, h in level) for level in ssd.default_boxes(ssd.COCO_SIZES)
    )
    ours = paper("ssd", 2, anchors=capped)
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    theirs = detection.ssd300_vgg16(
        num_classes=3, weights_backbone=None, image_mean=mean, image_std=std
    ).eval()
    heads = [theirs.backbone, theirs.head.classification_head, theirs.head.regression_head]
    copy_weights([ours.backbone, ours.extras, ours.logits, ours.deltas], heads)
    images = torch.randint(256, (1, 300, 300, 3), dtype=torch.uint8)
    their_images = list(images.permute(0, 3, 1, 2) / 255)
    assert_same(top_detections(ours, images, 0.01, 0.45), theirs(their_images)[0])
    losses = ours.losses(images, [GroundTruth(BOXES, torch.tensor([1, 0]), torch.tensor([300, 300]))])
    expected = theirs.train()(their_images, [{"boxes": BOXES, "labels": torch.tensor([2, 1])}])
    torch.testing.assert_close(
        [losses["class"], losses["box"]], [expected["classification"], expected["bbox_regression"]]
    )


class TheirBackbone(nn.Module):
    """Our backbone, with torchvision's pyramid if we have one, as torchvision's Faster R-CNN takes it."""

    out_channels = 16

    def __init__(self, ours):
        super().__init__()
        self.body, self.pyramid = ours.backbone, None
        if hasattr(ours, "pyramid"):
            self.pyramid = FeaturePyramidNetwork(ours.backbone.channels, 16, LastLevelMaxPool())
            copy_weights([ours.pyramid], [self.pyramid])
        else:
            self.out_channels = ours.backbone.channels[0]

    def forward(self, pixels):
        maps = OrderedDict((str(n), each) for n, each in enumerate(self.body.eval().feature_maps(pixels)))
        return self.pyramid(maps) if self.pyramid else maps


class CentredAnchors(AnchorGenerator):
    """Our anchors, for torchvision. Its own are rounded, lie on cells' corners, and invert the ratios."""

    def generate_anchors(self, scales, aspect_ratios, dtype=None, device=None):
        sides = torch.tensor([[size * r**0.5, size / r**0.5] for size in scales for r in aspect_ratios])
        return torch.cat([-sides, sides], 1) / 2

    def grid_anchors(self, grid_sizes, strides):
        return [
            each + stride[0] / 2
            for each, stride in zip(super().grid_anchors(grid_sizes, strides), strides, strict=True)
        ]


@pytest.mark.parametrize("family", ["faster-rcnn", "fpn"])
@torch.no_grad()
def test_two_stage_detectors_are_torchvisions(family, monkeypatch):
    torch.manual_seed(0)
    sizes = ((32,), (64,), (128,), (256,), (512,)) if family == "fpn" else ((128, 256, 512),)
    changes = {
        "backbone": "test_resnet",
        "head_width": 32,
        "samples": 2,
        "inside_only": False,
        "min_proposal_side": 1e-3,
    }
    changes |= {"training_proposals": (200, 100), "proposals": (200, 100), "regions": 1000}
    changes |= {"pyramid_width": 16, "rpn_width": 16} if family == "fpn" else {}
    ours = paper(family, 2, **changes)
    backbone = TheirBackbone(ours)
    ours.rpn = rpn.Rpn(
        replace(ours.design, rpn_width=backbone.out_channels), backbone.out_channels, ours.rpn._strides
    )
    for layer in (ours.rpn.logits, ours.rpn.deltas, ours.head.logits, ours.head.deltas):
        nn.init.normal_(layer.weight, std=0.3)
    # Sampling is bypassed by asking both sides for every anchor and region.
    monkeypatch.setattr(rpn, "_ANCHORS_PER_IMAGE", 10**6)
    counts = {
        f"rpn_{when}_nms_top_n_{mode}": n
        for when, n in (("pre", 200), ("post", 100))
        for mode in ("train", "test")
    }
    theirs = detection.FasterRCNN(
        backbone,
        min_size=256,
        rpn_anchor_generator=CentredAnchors(sizes, ((0.5, 1, 2),) * len(sizes)),
        rpn_batch_size_per_image=10**6,
        box_roi_pool=MultiScaleRoIAlign(list("0123"), 7, 2),
        box_head=TwoMLPHead(backbone.out_channels * 49, 32),
        box_predictor=FastRCNNPredictor(32, 3),
        box_batch_size_per_image=1000,
        image_mean=(ours.backbone.mean.flatten() / 255).tolist(),
        image_std=(ours.backbone.std.flatten() / 255).tolist(),
        **counts,
    ).eval()
    head = theirs.rpn.head
    copy_weights([ours.rpn.hidden, ours.rpn.deltas, ours.head], [head.conv, head.bbox_pred, theirs.roi_heads])
    head.cls_logits.load_state_dict(
        {name: each[1::2] - each[::2] for name, each in ours.rpn.logits.state_dict().items()}
    )

    images = torch.randint(256, (1, 256, 320, 3), dtype=torch.uint8)
    their_images, boxes = list(images.permute(0, 3, 1, 2) / 255), 2 * BOXES
    assert_same(top_detections(ours.eval(), images, 0.05, 0.5), theirs(their_images)[0])

    losses = ours.losses(images, [GroundTruth(boxes, torch.tensor([1, 0]), torch.tensor([320, 256]))])
    smooth_l1, their_loss = nn.functional.smooth_l1_loss, roi_heads.fastrcnn_loss

    def with_beta_1(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(
                nn.functional, "smooth_l1_loss", lambda *pair, **_: smooth_l1(*pair, reduction="sum")
            )
            return their_loss(*arguments)

    monkeypatch.setattr(roi_heads, "fastrcnn_loss", with_beta_1)
    expected = theirs.train()(their_images, [{"boxes": boxes, "labels": torch.tensor([2, 1])}])
    anchors = torch.cat([level.anchors for level in ours.rpn(ours.eval().feature_maps(images)[0])])
    sampled = (theirs.rpn.proposal_matcher(detection.rpn.box_ops.box_iou(boxes, anchors)) != -2).sum() / 10**6
    torch.testing.assert_close(
        [
            losses["class"],
            losses["box"],
            losses["proposal score"] / sampled,
            losses["proposal box"] / sampled,
        ],
        [expected[f"loss_{name}"] for name in ("classifier", "box_reg", "objectness", "rpn_box_reg")],
        atol=1e-5,
        rtol=1e-4,
    )


@pytest.mark.parametrize("stored", json.loads(Path(__file__).with_name("network_format_1.json").read_text()))
def test_a_released_design_still_takes_its_weights(stored):
    """`weights` is a digest of the names and shapes that its safetensors file has."""
    with torch.device("meta") if stored["design"]["backbone"] == "original" else contextlib.nullcontext():
        network = trained.outline(msgspec.convert(stored, trained.Description), classes=3)
    assert weights_digest(network) == stored["weights"]


def weights_digest(network):
    shapes = sorted((name, *each.shape) for name, each in network.state_dict().items())
    return hashlib.sha256(repr(shapes).encode()).hexdigest()[:16]
