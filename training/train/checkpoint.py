"""All that a training needs to resume after a kill, in one safetensors file.

Its tensors are `network/NAME` for the weights, `INDEX/NAME` for the optimiser's state of each parameter, and
`record/` for the bytes of the `TrainingState` as JSON.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from msgspec import Struct
from safetensors import SafetensorError

from tracklane.engines.errors import UserError
from tracklane.engines.files import check_format, format_of, write_atomically
from tracklane.training.train.distributed import DistributedContext

CHECKPOINT_FILE = "checkpoint.safetensors"
CHECKPOINT_FORMAT = 1
_STATE_KEY = "record/"


class TrainingState(Struct):
    """What a training was started with, and how far it has come."""

    job: dict[str, Any]
    """The user's options and a fingerprint of the data. Only the same job may resume."""
    format: int = CHECKPOINT_FORMAT
    settings: dict[str, Any] = {}
    """The whole design and recipe, by the names that `--set` takes."""
    steps: int = 0
    seconds: float = 0
    """The time spent on gradient descent, over all runs."""
    losses: dict[str, list[float]] = {}
    """Each named loss, with one value for each step."""
    scaler: dict[str, Any] = {}
    """The state of torch's gradient scaler. It is empty except in fp16."""


class Checkpoint:
    """A training's checkpoint file, and the state that goes into it."""

    def __init__(self, path: Path, job: dict[str, Any], context: DistributedContext) -> None:
        """Loads the checkpoint at `path` to resume from, or starts a new `TrainingState` if there is none.

        `job` holds the training's options and data fingerprint. Raises `UserError` if the checkpoint was
        saved with different ones. Only rank 0 reads the file, and broadcasts it to the other processes.
        """
        self.path = path
        # Through JSON, so that the job compares equal to a stored one.
        self.state = TrainingState(job=msgspec.json.decode(msgspec.json.encode(job)))
        self._tensors = defaultdict[str, dict[str, Any]](dict)
        own_content = path.read_bytes() if context.is_main and path.exists() else b""
        if content := context.broadcast_bytes(own_content):
            self._load(content)

    def restore(self, network: torch.nn.Module, optimiser: torch.optim.Optimizer) -> None:
        """Moves the stored tensors into the network and the optimiser. It can be called only once."""
        network.load_state_dict(self._tensors.pop("network"))
        states = {int(index): self._tensors.pop(index) for index in list(self._tensors)}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": states})
        for parameter, state in optimiser.state.items():
            for name, value in state.items():
                if value.ndim == 4:  # Fused optimisers need their state laid out like the parameter.
                    state[name] = torch.empty_like(parameter).copy_(value)

    def save(self, network: torch.nn.Module, optimiser: torch.optim.Optimizer) -> None:
        tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        tensors[_STATE_KEY] = torch.frombuffer(bytearray(msgspec.json.encode(self.state)), dtype=torch.uint8)
        # Copies, since safetensors refuses weights that two layers share.
        contiguous = {
            name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, tensor in tensors.items()
        }
        write_atomically(self.path, safetensors.torch.save(contiguous))

    def _load(self, content: bytes) -> None:
        try:
            tensors = safetensors.torch.load(content)
            text = tensors.pop(_STATE_KEY).numpy().tobytes()
            check_format(format_of(text), CHECKPOINT_FORMAT, str(self.path))
            stored = msgspec.json.decode(text, type=TrainingState)
        except (SafetensorError, KeyError, msgspec.DecodeError):
            raise UserError(f"{self.path} is damaged. Delete it to start again.") from None
        for name in stored.job | self.state.job:
            if self.state.job.get(name) != stored.job.get(name):
                option = name.replace("_", " ")
                raise UserError(
                    f"{self.path.parent} holds an unfinished training that differs in its {option}. "
                    f"Repeat that command, give another --out, or delete {self.path.name}."
                )
        self.state = stored
        for key, tensor in tensors.items():
            owner, _, name = key.partition("/")
            self._tensors[owner][name] = tensor
