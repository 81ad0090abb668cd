"""Selective search, which proposes regions by merging segments of similar colour and texture."""

import hashlib

import cv2
import numpy as np
import torch
from msgspec import field
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tracklane.engines.detector import Pixels, scale
from tracklane.engines.files import write_atomically
from tracklane.engines.manifest import Size
from tracklane.engines.store import cache_folder
from tracklane.training.parts.anchors import Shapes, shape_iou
from tracklane.training.settings import Count, Settings

_MIN_SHAPE_IOU = 0.45
"""A region is kept if its width and height have at least this IoU with one of `SelectiveSearch.shapes`."""
_MIN_PROPOSALS = 16
"""This many of the best-fitting regions are kept even if they fall short of `_MIN_SHAPE_IOU`."""


class SelectiveSearch(Settings, frozen=True):
    """The settings of selective search. Calling them runs it on an image."""

    max_proposals: Count = field(name="most")
    width: Count | None = None
    """The width in pixels to which an image is scaled for the search. None leaves it as it is."""
    shapes: Shapes | None = None
    """Typical shapes of objects. Regions that are unlike them all are left out."""

    def __call__(self, image: Pixels, cached: bool = False) -> Tensor:
        """Returns (N, 4) proposals, in pixels of the (height, width, 3) image.

        With `cached`, the regions are kept on disk for the next search of the same pixels.
        """
        height, width, _ = image.shape
        search_width = self.width or width
        factor = search_width / width
        scaled = scale(image, Size(max(1, round(height * factor)), search_width))
        regions = _cached_regions(scaled) if cached else _find_regions(scaled)
        boxes: Tensor = torch.tensor(np.hstack([regions[:, :2], regions[:, :2] + regions[:, 2:]])) / factor
        if self.shapes:
            ious = shape_iou(boxes[:, 2:] - boxes[:, :2], torch.tensor(self.shapes)).amax(1)
            threshold = ious.topk(min(_MIN_PROPOSALS, len(boxes))).values[-1].clamp(max=_MIN_SHAPE_IOU)
            boxes = boxes[ious >= threshold]
        return boxes[: self.max_proposals]

    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a batch's (batch, N, 4) proposals, and a (batch, N) mask of those that are not padding."""
        proposals = pad_sequence([self(image) for image in images.cpu().numpy()], batch_first=True)
        return proposals.to(images.device), proposals.any(2).to(images.device)


def _find_regions(image: Pixels) -> NDArray[np.int32]:
    """Runs OpenCV's fast selective search. Returns (N, 4) left, top, width and height, in pixels."""
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast()
    # OpenCV's order differs from run to run, so the regions are sorted, then shuffled with a fixed seed.
    regions = np.unique(np.asarray(search.process(), np.int32), axis=0)
    return np.random.default_rng(0).permutation(regions)


def _cached_regions(image: Pixels) -> NDArray[np.int32]:
    """Returns what `_find_regions` does, through a cache on disk."""
    digest = hashlib.sha256(str(image.shape).encode() + image.tobytes()).hexdigest()
    path = cache_folder() / "proposals" / digest[:32]
    if not path.exists():
        write_atomically(path, _find_regions(image).tobytes())
    return np.fromfile(path, np.int32).reshape(-1, 4)
