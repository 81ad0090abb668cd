"""Top-k and non-maximum suppression (NMS) for graphs that are compiled into engines.

An engine needs tensors whose shapes do not depend on what the image shows, so these functions pad and mask
where others would filter.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, nms

from tracklane.engines.bundle import TOP_CANDIDATES

PADDING_SCORE = -1e4
"""The score of a row that is only padding, or has been dropped."""
_MAX_TENSORRT_TOP_K = 3840
_CLUSTER_NMS_ROUNDS = 10


def top_k(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Returns the `count` highest of (batch, N) scores, best first, and their indices.

    If N is less than `count`, torch returns N. An exported graph pads them with `PADDING_SCORE` and index 0.
    """
    if not torch.onnx.is_in_onnx_export():
        return scores.topk(min(count, scores.shape[1]))
    count = min(count, _MAX_TENSORRT_TOP_K)
    padded = torch.cat([scores, scores.new_full((scores.shape[0], count), PADDING_SCORE)], 1)
    values, indices = padded.topk(count)
    return values, indices * (values > PADDING_SCORE)


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Picks from (batch, N, values) rows those at (batch, M) indices. Returns (batch, M, values)."""
    return rows.gather(1, indices[..., None].expand(-1, -1, rows.shape[2]))


def nms_mask(boxes: Tensor, iou_threshold: float) -> Tensor:
    """Returns a (batch, N) mask of the boxes that NMS keeps, of (batch, N, 4) that are sorted best first."""
    if torch.onnx.is_in_onnx_export():
        return cluster_nms_mask(boxes, iou_threshold)
    kept = torch.zeros_like(boxes[..., 0], dtype=torch.bool)
    falling_scores = -torch.arange(boxes.shape[1]).to(boxes)
    for image_kept, image_boxes in zip(kept, boxes, strict=True):
        image_kept[nms(image_boxes, falling_scores, iou_threshold)] = True
    return kept


def cluster_nms_mask(boxes: Tensor, iou_threshold: float) -> Tensor:
    """Computes `nms_mask` without the NMS operator, which TensorRT-RTX lacks.

    This is Cluster-NMS (Zheng et al. 2020). Each round settles one more link of every chain of boxes that
    suppress each other.
    """
    ranks = torch.arange(boxes.shape[1], device=boxes.device)
    suppresses = ((box_iou(boxes, boxes) > iou_threshold) & (ranks[:, None] < ranks)).float()
    kept: Tensor = 1 - suppresses.amax(1)
    for _ in range(_CLUSTER_NMS_ROUNDS - 1):
        kept = 1 - (suppresses * kept[..., None]).amax(1)
    return kept > 0.5


def top_candidates(boxes: Tensor, scores: Tensor) -> Tensor:
    """Returns a bundle's output: the best pairs of box and class, so that one box may get several labels.

    `scores` is (batch, N, K). `boxes` is (batch, N, 4), or (batch, N, K, 4) if each class has its own.
    The result is float32 (batch, up to TOP_CANDIDATES, 6): a box, its score and its class.
    """
    num_classes = scores.shape[2]
    class_agnostic = boxes.ndim == 3
    if class_agnostic:
        # The best pairs are among the best boxes, which are far fewer to sort.
        box_scores, rows = top_k(scores.amax(2), TOP_CANDIDATES)
        boxes = gather_rows(boxes, rows)
        scores = gather_rows(scores, rows) * (box_scores > PADDING_SCORE)[..., None]
    pair_scores, pairs = top_k(scores.flatten(1), TOP_CANDIDATES)
    rows = pairs // num_classes
    pair_boxes = gather_rows(boxes, rows) if class_agnostic else gather_rows(boxes.flatten(1, 2), pairs)
    pair_scores = functional.relu(pair_scores)  # Padding scores 0 in the output.
    pair_classes = (pairs - rows * num_classes).float()
    return torch.cat([pair_boxes, torch.stack([pair_scores, pair_classes], 2)], 2)
