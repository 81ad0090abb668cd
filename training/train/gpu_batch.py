"""Chooses the batch for a GPU: as large as helps, and no larger than fits its memory."""

import copy
import math
from collections.abc import Callable

import torch
from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.training.parts.trainable import Trainable
from tracklane.training.settings import Recipe
from tracklane.training.train.batch_sequence import Batch
from tracklane.training.train.job import Job
from tracklane.training.train.loop import compute_losses

_MIN_STEPS_PER_EPOCH = 4
_MIN_STEPS = 500
"""A batch does not grow so far that a training by epochs has fewer steps than this."""
_HEADROOM = 0.25
"""The fraction of the free memory that is left for fragmentation, and for batches with more objects."""
_COPIES_OF_WEIGHTS = 3
"""AdamW keeps two moments of each weight, and distributed training a bucket for its gradient."""


def choose_batch(
    job: Job, recipe: Recipe, examples: int, largest: int, fits: Callable[[int], bool]
) -> Recipe:
    """Returns the recipe with a batch that `fits`. A batch that the user has set stays as it is.

    A batch that is too large is split into several passes, so the step stays the same. Otherwise it doubles
    up to `largest`, unless it is the paper's. `examples` is one process's share of an epoch.
    """
    if "batch" in job.changes:
        return recipe
    divisors = (size for size in range(recipe.batch, 0, -1) if recipe.batch % size == 0)
    batch = next(filter(fits, divisors), None)
    if batch is None:
        raise UserError("The GPU has no room for even one picture. Try a smaller --size or --backbone.")
    if batch < recipe.batch or job.paper:
        passes = recipe.accumulation_steps * recipe.batch // batch
        return replace(recipe, batch=batch, accumulation_steps=passes)
    steps_per_epoch = max(_MIN_STEPS_PER_EPOCH, _MIN_STEPS / (job.epochs or recipe.epochs or math.inf))
    limit = min(largest, examples / steps_per_epoch / recipe.accumulation_steps)
    while 2 * batch <= limit and fits(2 * batch):
        batch *= 2
    # The square root is the usual rule for Adam, and a cautious one for SGD.
    lr = recipe.lr if "rate" in job.changes else recipe.lr * math.sqrt(batch / recipe.batch)
    return replace(recipe, batch=batch, lr=lr)


def has_room(network: Trainable, batch: Batch, precision: str, device: torch.device) -> bool:
    """Returns whether a forward and a backward pass fit the GPU with room to spare, by trying them.

    The trial is made on a copy, since it changes the statistics of batch norm.
    """
    learned_bytes = sum(weights.nbytes for weights in network.parameters() if weights.requires_grad)
    torch.cuda.empty_cache()
    try:
        spare_bytes = (
            round(_HEADROOM * torch.cuda.mem_get_info(device)[0]) + _COPIES_OF_WEIGHTS * learned_bytes
        )
        _ballast = torch.empty(spare_bytes, dtype=torch.uint8, device=device)
        trial = copy.deepcopy(network).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        losses = compute_losses(trial.train(), batch, precision, device)
        torch.stack(list(losses.values())).sum().backward()
    except torch.OutOfMemoryError:
        return False
    return True
