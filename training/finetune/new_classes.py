"""Starts each new class from the classes that the earlier model mistakes its objects for.

A model that calls a parcel a suitcase or a book already knows most of what it takes to find one. With random
weights for the class, a short training would spend much of its time learning that again.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_iou

from tracklane.training.parts.network import Example, Network

_MAX_IMAGES = 24
_MIN_IOU = 0.5


@torch.no_grad()
def borrow_classes(earlier: Network, examples: Sequence[Example], sources: Tensor) -> Tensor:
    """Fills the empty rows of `sources`, (new classes, old classes), with weights that add up to 1.

    The examples must begin with those that show every class. A class whose objects the model does not see at
    all starts from the mean of the old classes.
    """
    is_new = ~sources.any(1)
    if not is_new.any():
        return sources
    votes = torch.full_like(sources, 1e-6)
    for index in range(min(len(examples), _MAX_IMAGES)):
        picture, truth = examples[index]
        if is_new[truth.classes].any():
            boxes, scores = earlier.detect(picture[None])
            on_object = box_iou(truth.boxes, boxes[0]) >= _MIN_IOU
            votes.index_add_(0, truth.classes, (on_object[..., None] * scores).amax(1))
    return torch.where(is_new[:, None], votes / votes.sum(1, keepdim=True), sources)
