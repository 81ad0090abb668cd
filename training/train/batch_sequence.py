"""The order and the randomness of a training's batches, whatever kind of network they are for."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.settings import Recipe
from tracklane.training.train.distributed import DistributedContext

_STEPS_PER_SCALE = 10
# Each use of randomness has its own stream, so that none disturbs another.
_ORDER_STREAM, _SEED_STREAM, _SCALE_STREAM = range(3)

Truths = list[GroundTruth] | Tensor
"""A batch's targets: each picture's ground truth for a detector, or else one tensor, such as of classes."""


class Batch(NamedTuple):
    """The input and the targets of one forward pass."""

    pictures: Tensor
    """(batch, height, width, 3) uint8 RGB, padded at the right and the bottom."""
    truths: Truths
    seed: int
    """Seeds what the network draws at random, such as dropout and sampled regions."""

    def to(self, device: torch.device) -> tuple[Tensor, Truths]:
        """Returns the network's two arguments, on a device."""
        if isinstance(self.truths, Tensor):
            return self.pictures.to(device), self.truths.to(device)
        return self.pictures.to(device), [truth.to(device) for truth in self.truths]


class BatchSequence(Dataset[Batch]):
    """An endless sequence of batches, drawn from `count` examples. A subclass assembles them.

    Each depends only on the seed, its number and the process's rank, so resuming needs no loader state.
    """

    def __init__(self, count: int, recipe: Recipe, seed: int, context: DistributedContext) -> None:
        self.recipe = recipe
        self._count = count
        self._seed = seed
        self._context = context
        self._epoch_order = functools.lru_cache(2)(self._shuffle)  # A batch may span two epochs.

    def assemble(self, indices: list[int], zoom: float) -> tuple[Tensor, Truths]:
        """Returns the augmented pictures of these examples, at `zoom` times the input size, and their truths.

        All randomness must come from torch's generator, which has been seeded, or from `numpy_random`.
        """
        raise NotImplementedError

    def __getitem__(self, number: int) -> Batch:
        recipe = self.recipe
        global_number = number * self._context.world_size + self._context.rank
        own_seed, network_seed = self._random(_SEED_STREAM, global_number).integers(2**62, size=2).tolist()
        torch.manual_seed(own_seed)
        period = number // (_STEPS_PER_SCALE * recipe.accumulation_steps)
        zoom = self._random(_SCALE_STREAM, period).choice(recipe.augmentation.scales)
        indices = []
        for position in range(global_number * recipe.batch, (global_number + 1) * recipe.batch):
            epoch, offset = divmod(position, self._count)
            indices.append(self._epoch_order(epoch)[offset])
        return Batch(*self.assemble(indices, zoom), network_seed)

    def _shuffle(self, epoch: int) -> list[int]:
        order: list[int] = self._random(_ORDER_STREAM, epoch).permutation(self._count).tolist()
        return order

    def _random(self, stream: int, number: int) -> np.random.Generator:
        """Returns a generator determined by the seed, a purpose (`stream`), and a counter within that."""
        return np.random.default_rng([self._seed, stream, number])


def numpy_random() -> np.random.Generator:
    """Returns a NumPy generator that follows from torch's seed, like the rest of a batch."""
    return np.random.default_rng(int(torch.randint(2**62, ())))
