"""The processes that train together: those that torchrun started, or else this one alone."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from tracklane.engines import gpus
from tracklane.engines.backends.torch.cuda_runner import require_gpu
from tracklane.engines.errors import UserError

log = logging.getLogger(__name__)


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
        if together:
            raise UserError("Leave --device out: torchrun gives each process its own GPU.")
    device = torch.device("cpu")
    if gpus.gpu_names():
        number = gpu or int(os.environ.get("LOCAL_RANK", 0))
        try:
            require_gpu(number)
        except UserError as error:
            # The processes of one training cannot mix GPUs with CPUs.
            if gpu is not None or (together and torch.cuda.is_available()):
                raise
            log.warning("Training falls back to the CPU: %s", error)
        else:
            device = torch.device("cuda", number)
            torch.cuda.set_device(device)
    if not together:
        yield Team(0, 1, device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()
