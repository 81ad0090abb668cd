"""The training loop: gradient descent, on a schedule that fits a budget of time or of steps."""

import itertools
import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import joblib
import torch
from torch import nn
from torch.utils.data import DataLoader

from tracklane.engines.errors import UserError
from tracklane.training.parts.trainable import Losses, Trainable
from tracklane.training.progress import Clock, fraction_bar
from tracklane.training.settings import Recipe
from tracklane.training.train.batch_sequence import Batch, BatchSequence
from tracklane.training.train.checkpoint import Checkpoint, TrainingState
from tracklane.training.train.distributed import DistributedContext

log = logging.getLogger(__name__)

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_MAX_LOADER_WORKERS = 8


class Budget(NamedTuple):
    """How long to train. Training ends at whichever limit comes first."""

    steps: float = math.inf
    seconds: float = math.inf

    def progress(self, state: TrainingState) -> float:
        """Returns the fraction of the budget that is spent. It is 1 or more when training is over."""
        return max(state.steps / self.steps, state.seconds / self.seconds)


def fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_amx_tile_supported() else "fp32"


def compute_losses(model: nn.Module, batch: Batch, precision: str, device: torch.device) -> Losses:
    """Makes the forward pass of one batch."""
    torch.manual_seed(batch.seed)
    with torch.autocast(device.type, _DTYPES[precision], enabled=precision != "fp32"):
        losses: Losses = model(*batch.to(device))
    return losses


class Trainer:
    """Trains one network in place, with mixed precision, gradient accumulation and checkpoints."""

    def __init__(
        self, network: Trainable, recipe: Recipe, precision: str, context: DistributedContext
    ) -> None:
        self._network = network
        self._recipe = recipe
        self._precision = precision
        self._context = context
        network.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = _create_optimiser(network, recipe)
        self._scaler = torch.amp.GradScaler(context.device.type, enabled=precision == "fp16")

    def run(self, batches: BatchSequence, budget: Budget, checkpoint: Checkpoint, clock: Clock) -> None:
        """Trains from where the checkpoint stands until the budget is spent, and updates the checkpoint."""
        context, recipe, state = self._context, self._recipe, checkpoint.state
        if state.steps:
            checkpoint.restore(self._network, self._optimiser)
            if state.scaler:
                self._scaler.load_state_dict(state.scaler)
            log.info("Going on from step %d.", state.steps)
        model: nn.Module = self._network
        if context.world_size > 1:
            model = nn.parallel.DistributedDataParallel(self._network, find_unused_parameters=True)
        loader = _load_batches(batches, state.steps * recipe.accumulation_steps, context.device)
        began = clock() - state.seconds
        saved_at = state.seconds
        with fraction_bar("Training", shown=context.is_main) as show:
            while (progress := budget.progress(state)) < 1:
                try:
                    losses = self._step(
                        model, list(itertools.islice(loader, recipe.accumulation_steps)), progress
                    )
                except torch.OutOfMemoryError:
                    raise UserError(
                        f"The GPU has no room for {recipe.batch} pictures. Try --set batch=N."
                    ) from None
                total = sum(losses.values())
                if not math.isfinite(total):
                    raise self._diverged(state)
                for name, value in losses.items():
                    state.losses.setdefault(name, []).append(float(f"{value:.4g}"))
                state.steps += 1
                # All processes go by one clock, so that they stop at the same step.
                state.seconds = float(context.broadcast(torch.tensor(clock() - began)))
                show(progress, f"step {state.steps}, loss {total:.3f}")
                is_due = state.seconds - saved_at >= recipe.checkpoint_seconds or budget.progress(state) >= 1
                if is_due and context.is_main:
                    self._save(checkpoint)
                    saved_at = state.seconds

    def _save(self, checkpoint: Checkpoint) -> None:
        # The loss shows a bad step only one step later, when the good checkpoint would be gone.
        if not all(parameter.isfinite().all() for parameter in self._network.parameters()):
            raise self._diverged(checkpoint.state)
        checkpoint.state.scaler = self._scaler.state_dict()
        checkpoint.save(self._network, self._optimiser)

    def _diverged(self, state: TrainingState) -> UserError:
        return UserError(f"Training diverged at step {state.steps}. Try --set rate={self._recipe.lr / 4:g}.")

    def _step(self, model: nn.Module, batches: list[Batch], progress: float) -> dict[str, float]:
        """Makes one optimiser step from the mean gradient of `batches`, and returns their mean losses."""
        device, recipe = self._context.device, self._recipe
        for group in self._optimiser.param_groups:
            group["lr"] = recipe.lr_at(progress) * group["lr_factor"]
        for layer in model.train().modules():
            if isinstance(layer, nn.BatchNorm2d):
                frozen = layer.affine and not layer.weight.requires_grad
                layer.training = progress < recipe.freeze_norms_at and not frozen
        means: dict[str, Any] = {}
        for batch in batches:
            losses = compute_losses(model, batch, self._precision, device)
            self._scaler.scale(torch.stack(list(losses.values())).sum() / len(batches)).backward()
            for name, loss in losses.items():
                means[name] = means.get(name, 0) + loss.detach() / len(batches)
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(model.parameters(), self._network.MAX_GRADIENT_NORM, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        return {name: float(mean) for name, mean in means.items()}


def _load_batches(batches: BatchSequence, first: int, device: torch.device) -> Iterator[Batch]:
    """Yields the batches from number `first` on, without end."""
    numbers: Any = itertools.count(first)
    if device.type == "cpu":  # Loading in other processes would only take cores from the network.
        return (batches[number] for number in numbers)
    workers = max(1, min(_MAX_LOADER_WORKERS, joblib.cpu_count() // torch.cuda.device_count()))
    return iter(
        DataLoader(
            batches, batch_size=None, sampler=numbers, num_workers=workers, multiprocessing_context="fork"
        )
    )


def _create_optimiser(network: Trainable, recipe: Recipe) -> torch.optim.Optimizer:
    """Returns the recipe's optimiser. The backbone has its own learning rate; biases and norms do not decay.

    Checkpoints number the parameters in the order of these groups.
    """
    parameters: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            in_backbone, decays = network.in_backbone(name), parameter.ndim > 1
            parameters.setdefault((in_backbone, decays), []).append(parameter)
    groups = [
        {
            "params": members,
            "lr_factor": recipe.backbone_lr_factor if in_backbone else 1,
            "weight_decay": recipe.weight_decay if decays else 0.0,
        }
        for (in_backbone, decays), members in parameters.items()
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.9)
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
