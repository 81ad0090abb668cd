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


class DistributedContext(NamedTuple):
    """This process's place among those of one training, and the device that it computes on."""

    rank: int
    world_size: int
    device: torch.device

    def __str__(self) -> str:
        one, many = ("a GPU", "GPUs") if self.device.type == "cuda" else ("the CPU", "CPU processes")
        return one if self.world_size == 1 else f"{self.world_size} {many}"

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, the only process that reads and writes the output folder."""
        return self.rank == 0

    def broadcast(self, values: Tensor) -> Tensor:
        """Returns the main process's tensor. Every process must call this, with a tensor of one shape."""
        if self.world_size == 1:
            return values
        shared = values.to(self.device)
        distributed.broadcast(shared, 0)
        return shared.cpu()

    def all_agree(self, answer: bool) -> bool:
        """Returns whether every process answers True. Every process must call this."""
        if self.world_size == 1:
            return answer
        lowest = torch.tensor(int(answer), device=self.device)
        distributed.all_reduce(lowest, distributed.ReduceOp.MIN)
        return bool(lowest)

    def broadcast_bytes(self, content: bytes) -> bytes:
        """Returns the main process's bytes, so that machines need not share a disk."""
        length = int(self.broadcast(torch.tensor(len(content))))
        if self.world_size == 1 or not length:
            return content[:length]
        buffer = bytearray(content if self.is_main else length)
        return self.broadcast(torch.frombuffer(buffer, dtype=torch.uint8)).numpy().tobytes()


@contextlib.contextmanager
def distributed_context(gpu: int | None) -> Iterator[DistributedContext]:
    """Chooses a device, and under torchrun joins its process group. `gpu` is the user's `--device`."""
    under_torchrun = distributed.is_torchelastic_launched()
    device = _select_device(gpu, under_torchrun)
    if not under_torchrun:
        yield DistributedContext(rank=0, world_size=1, device=device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()


def _select_device(gpu: int | None, under_torchrun: bool) -> torch.device:
    """Returns a GPU that torch can use, and makes it the current one. Without one, returns the CPU."""
    if gpu is not None:
        gpus.gpu_name(gpu)  # Refuses a GPU that does not exist.
        if under_torchrun:
            raise UserError("Leave --device out: torchrun gives each process its own GPU.")
    if not gpus.gpu_names():
        return torch.device("cpu")
    index = gpu or int(os.environ.get("LOCAL_RANK", 0))
    try:
        require_gpu(index)
    except UserError as error:
        # The processes of one training cannot mix GPUs with CPUs.
        if gpu is not None or (under_torchrun and torch.cuda.is_available()):
            raise
        log.warning("Training falls back to the CPU: %s", error)
        return torch.device("cpu")
    device = torch.device("cuda", index)
    torch.cuda.set_device(device)
    return device
