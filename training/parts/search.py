"""Selective search: regions that may be objects, found by merging segments of like colour and texture."""

import hashlib

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tracklane.engines.detector import Pixels, scale
from tracklane.engines.files import write_atomically
from tracklane.engines.manifest import Size
from tracklane.engines.store import cache_folder
from tracklane.training.parts.anchors import Shapes, shape_iou
from tracklane.training.settings import Count, Settings

_PLAUSIBLE_IOU, _MIN_PROPOSALS = 0.45, 16


class Search(Settings, frozen=True):
    most: Count
    width: Count | None = None
    """At which a picture is searched. Else as the network gets it."""
    shapes: Shapes | None = None
    """Typical ones. Regions that are unlike them all are left out."""

    def __call__(self, picture: Pixels, cached: bool = False) -> Tensor:
        """(N, 4) proposals in the RGB picture's pixels."""
        height, width, _ = picture.shape
        factor = (self.width or width) / width
        searched = scale(picture, Size(max(1, round(height * factor)), self.width or width))
        regions = (_cached_regions if cached else _regions)(searched)
        boxes: Tensor = torch.tensor(np.hstack([regions[:, :2], regions[:, :2] + regions[:, 2:]])) / factor
        if self.shapes:
            likeness = shape_iou(boxes[:, 2:] - boxes[:, :2], torch.tensor(self.shapes)).amax(1)
            bar = likeness.topk(min(_MIN_PROPOSALS, len(boxes))).values[-1].clamp(max=_PLAUSIBLE_IOU)
            boxes = boxes[likeness >= bar]
        return boxes[: self.most]

    def in_batch(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, N, 4) proposals, and which of them are real and do not only fill a place."""
        found = pad_sequence([self(picture) for picture in pictures.cpu().numpy()], batch_first=True)
        return found.to(pictures.device), found.any(2).to(pictures.device)


def _regions(picture: Pixels) -> NDArray[np.int32]:
    """Left, top, width, height. OpenCV's order differs from run to run, so we shuffle in a way of our own."""
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast()
    return np.random.default_rng(0).permutation(np.unique(np.asarray(search.process(), np.int32), axis=0))


def _cached_regions(picture: Pixels) -> NDArray[np.int32]:
    digest = hashlib.sha256(str(picture.shape).encode() + picture.tobytes()).hexdigest()
    path = cache_folder() / "proposals" / digest[:32]
    if not path.exists():
        write_atomically(path, _regions(picture).tobytes())
    return np.fromfile(path, np.int32).reshape(-1, 4)
