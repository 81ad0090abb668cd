"""Starts each new class from the classes that the earlier model mistakes its objects for.

A model that calls a parcel a suitcase or a book already knows most of what it takes to find one. With random
weights for the class, a short training would spend much of its time learning that again.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from tracklane.training.parts.network import Example, Network

_MAX_IMAGES = 24
_MIN_IOU = 0.5


def borrow_classes(earlier: Network, examples: Sequence[Example], sources: Tensor) -> Tensor:
    """Fills the empty rows of `sources`, (new classes, old classes), with weights that add up to 1.

    The examples must begin with those that show every class. A class whose objects the model does not see at
    all starts from the mean of the old classes.
    """
    is_new = ~sources.any(1)
    votes = torch.full_like(sources, 1e-6)
    for class_id, scores in _scores_of_objects(earlier, examples, is_new):
        votes[class_id] += scores
    return torch.where(is_new[:, None], votes / votes.sum(1, keepdim=True), sources)


def calibrate_classes(network: Network, examples: Sequence[Example], is_new: Tensor) -> None:
    """Shifts the bias of each class in the mask `is_new`, so that its typical object scores a half.

    A mixture of classes scores thousands of times lower than any of them, which takes many steps to undo.
    """
    logits = defaultdict[int, list[float]](list)
    for class_id, scores in _scores_of_objects(network, examples, is_new):
        if scores[class_id] > 0:
            logits[class_id].append(float(scores[class_id].double().logit(1e-12)))
    for layer in network.class_layers():
        if isinstance(layer, nn.Linear):
            for class_id, own in logits.items():
                layer.bias.data[class_id] -= statistics.median(own)


@torch.no_grad()
def _scores_of_objects(
    network: Network, examples: Sequence[Example], wanted: Tensor
) -> Iterator[tuple[int, Tensor]]:
    """Yields the class of each object in the first examples, and the network's best (K,) scores on it.

    Only the classes in the mask `wanted` are looked at.
    """
    for index in range(min(len(examples), _MAX_IMAGES)):
        picture, truth = examples[index]
        if (chosen := wanted[truth.classes]).any():
            boxes, scores = network.detect(picture[None])
            on_object = box_iou(truth.boxes[chosen], boxes[0]) >= _MIN_IOU
            yield from zip(
                truth.classes[chosen].tolist(), (on_object[..., None] * scores).amax(1), strict=True
            )
