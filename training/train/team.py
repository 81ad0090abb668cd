"""The processes that train together: those that torchrun started, or else this one alone."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from engines import gpus
from engines.errors import UserError


class Team(NamedTuple):
    rank: int
    size: int
    device: torch.device

    def __str__(self) -> str:
        one, many = ("a GPU", "GPUs") if self.device.type == "cuda" else ("the CPU", "CPU processes")
        return one if self.size == 1 else f"{self.size} {many}"

    @property
    def leads(self) -> bool:
        """This process writes the files."""
        return self.rank == 0

    def leaders(self, values: Tensor) -> Tensor:
        """The leader's tensor, in the place of this process's one of the same shape."""
        if self.size == 1:
            return values
        shared = values.to(self.device)
        distributed.broadcast(shared, 0)
        return shared.cpu()

    def leaders_bytes(self, content: bytes) -> bytes:
        """Machines need not share a disk."""
        length = int(self.leaders(torch.tensor(len(content))))
        if self.size == 1 or not length:
            return content[:length]
        buffer = bytearray(content if self.leads else length)
        return self.leaders(torch.frombuffer(buffer, dtype=torch.uint8)).numpy().tobytes()


@contextlib.contextmanager
def join_team(gpu: int | None) -> Iterator[Team]:
    together = distributed.is_torchelastic_launched()
    if gpu is not None:
        gpus.gpu_name(gpu)
        if together or not torch.cuda.is_available():
            reason = "torchrun gives each process its own GPU" if together else "this torch cannot use a GPU"
            raise UserError(f"Leave --device out: {reason}.")
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", gpu or int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not together:
        yield Team(0, 1, device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()
