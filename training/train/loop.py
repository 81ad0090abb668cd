"""Gradient descent, on a schedule that fits the time or the number of steps that it is given."""

import itertools
import logging
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import joblib
import torch
from torch import nn
from torch.utils.data import DataLoader

from tracklane.engines.errors import UserError
from tracklane.training.parts.network import Network
from tracklane.training.progress import share_bar
from tracklane.training.settings import Recipe
from tracklane.training.train.batches import Batch, Batches
from tracklane.training.train.checkpoint import Checkpoint, Record
from tracklane.training.train.team import Team

log = logging.getLogger(__name__)

_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_MAX_GRADIENT, _MAX_LOADERS = 35, 8


class Length(NamedTuple):
    """Training ends with whichever comes first."""

    steps: float = math.inf
    seconds: float = math.inf

    def progress(self, record: Record) -> float:
        return max(record.steps / self.steps, record.seconds / self.seconds)


def fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_amx_tile_supported() else "fp32"


class Loop:
    def __init__(self, network: Network, recipe: Recipe, precision: str, team: Team) -> None:
        self._network, self._recipe, self._type, self._team = network, recipe, _TYPES[precision], team
        network.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = _optimiser(network, recipe)
        self._scaler = torch.amp.GradScaler(team.device.type, enabled=precision == "fp16")

    def run(self, batches: Batches, length: Length, checkpoint: Checkpoint) -> None:
        team, recipe, record = self._team, self._recipe, checkpoint.record
        if record.steps:
            checkpoint.restore(self._network, self._optimiser)
            self._scaler.load_state_dict(record.scaler or self._scaler.state_dict())
            log.info("Going on from step %d.", record.steps)
        together: nn.Module = self._network
        if team.size > 1:
            together = nn.parallel.DistributedDataParallel(self._network, find_unused_parameters=True)
        loader = _loader(batches, record.steps * recipe.passes, team.device)
        began, saved = time.monotonic() - record.seconds, record.seconds
        with share_bar("Training", shown=team.leads) as show:
            while (progress := length.progress(record)) < 1:
                try:
                    losses = self._step(together, list(itertools.islice(loader, recipe.passes)), progress)
                except torch.OutOfMemoryError:
                    raise UserError(
                        f"The GPU has no room for {recipe.batch} pictures. Try --set batch=N."
                    ) from None
                if not math.isfinite(total := sum(losses.values())):
                    raise self._diverged(record)
                for name, value in losses.items():
                    record.losses.setdefault(name, []).append(float(f"{value:.4g}"))
                record.steps += 1
                record.seconds = float(team.leaders(torch.tensor(time.monotonic() - began)))
                show(progress, f"step {record.steps}, loss {total:.3f}")
                due = record.seconds - saved >= recipe.checkpoint_seconds or length.progress(record) >= 1
                if due and team.leads:
                    # The loss shows a bad step only one step later, when the good checkpoint would be gone.
                    if not all(each.isfinite().all() for each in self._network.parameters()):
                        raise self._diverged(record)
                    record.scaler, saved = self._scaler.state_dict(), record.seconds
                    checkpoint.save(self._network, self._optimiser)

    def _diverged(self, record: Record) -> UserError:
        return UserError(
            f"Training diverged at step {record.steps}. Try --set rate={self._recipe.rate / 4:g}."
        )

    def _step(self, together: nn.Module, batches: list[Batch], progress: float) -> dict[str, float]:
        device, recipe = self._team.device, self._recipe
        for group in self._optimiser.param_groups:
            group["lr"] = recipe.rate_at(progress) * group["share"]
        for layer in together.train().modules():
            if isinstance(layer, nn.BatchNorm2d):
                frozen = layer.affine and not layer.weight.requires_grad
                layer.training = progress < recipe.settle_norms and not frozen
        totals: dict[str, Any] = {}
        for pictures, truths, seed in batches:
            torch.manual_seed(seed)
            with torch.autocast(device.type, self._type, enabled=self._type != torch.float32):
                losses = together(pictures.to(device), [truth.to(device) for truth in truths])
            self._scaler.scale(torch.stack([*losses.values()]).sum() / len(batches)).backward()
            totals = {
                name: totals.get(name, 0) + loss.detach() / len(batches) for name, loss in losses.items()
            }
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(together.parameters(), _MAX_GRADIENT, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        return {name: float(total) for name, total in totals.items()}


def _loader(batches: Batches, first: int, device: torch.device) -> Iterator[Batch]:
    numbers: Any = itertools.count(first)
    if device.type == "cpu":  # Loading in other processes would only take cores from the network.
        return map(batches.__getitem__, numbers)
    workers = max(1, min(_MAX_LOADERS, joblib.cpu_count() // torch.cuda.device_count()))
    return iter(
        DataLoader(batches, None, sampler=numbers, num_workers=workers, multiprocessing_context="fork")
    )


def _optimiser(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    """Biases and normalisation do not decay."""
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            groups.setdefault((name.startswith("backbone."), parameter.ndim > 1), []).append(parameter)
    settings = [
        {
            "params": each,
            "share": recipe.backbone_rate if backbone else 1,
            "weight_decay": recipe.weight_decay * decays,
        }
        for (backbone, decays), each in groups.items()
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(settings, momentum=0.9)
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)
