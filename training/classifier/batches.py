"""Turns the pictures of class folders into the augmented batches that a classifier is trained on."""

import functools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tracklane.engines.detector import Pixels, scale
from tracklane.engines.manifest import Size
from tracklane.training.classifier.augmentation import crop_augmenter
from tracklane.training.datasets.class_folders import ClassPicture
from tracklane.training.settings import Recipe
from tracklane.training.train.batch_sequence import BatchSequence
from tracklane.training.train.batches import CACHE_SCALE, cached_picture_count
from tracklane.training.train.distributed import DistributedContext


def balanced(pictures: Sequence[ClassPicture]) -> list[ClassPicture]:
    """Returns one epoch, in which a class that is N times rarer than the commonest is repeated √N times.

    Full balance would show a tiny class's few pictures so often that they were learned by heart.
    """
    counts = Counter(picture.label for picture in pictures)
    most = max(counts.values())
    return [picture for picture in pictures for _ in range(round(math.sqrt(most / counts[picture.label])))]


class ClassBatches(BatchSequence):
    """An endless sequence of augmented crops, each with the index of its class."""

    def __init__(
        self,
        epoch: Sequence[ClassPicture],
        labels: Sequence[str],
        size: Size,
        recipe: Recipe,
        seed: int,
        context: DistributedContext,
    ) -> None:
        super().__init__(len(epoch), recipe, seed, context)
        self._epoch = epoch
        self._class_ids = {label: class_id for class_id, label in enumerate(labels)}
        self._size = size
        self._augment = crop_augmenter(recipe.augmentation)
        self._cached_pixels = functools.lru_cache(cached_picture_count(size))(self._read_pixels)

    def assemble(self, indices: list[int], zoom: float) -> tuple[Tensor, Tensor]:
        pictures = [self._epoch[index] for index in indices]
        size = Size(*(round(side * zoom) for side in self._size))
        crops = np.stack([self._augment(self._cached_pixels(picture), size) for picture in pictures])
        return torch.from_numpy(crops), torch.tensor([self._class_ids[picture.label] for picture in pictures])

    def _read_pixels(self, picture: ClassPicture) -> Pixels:
        """Reads a picture at the size that is cached, which is never larger than its own."""
        wanted = (round(side * CACHE_SCALE) for side in self._size)
        return scale(picture.read(), Size(*map(min, wanted, picture.size)))
