"""All that a training needs to go on after a kill, in one safetensors file."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from msgspec import Struct
from safetensors import SafetensorError

from tracklane.engines.errors import UserError
from tracklane.engines.files import write_atomically
from tracklane.training.train.team import Team

CHECKPOINT_FILE = "checkpoint.safetensors"
CHECKPOINT_FORMAT = 1


class Record(Struct):
    """How far a training has come."""

    job: dict[str, Any]
    """What it was started with."""
    format: int = CHECKPOINT_FORMAT
    settings: dict[str, Any] = {}
    """Its whole design and recipe."""
    steps: int = 0
    seconds: float = 0
    losses: dict[str, list[float]] = {}
    """By name and step."""
    scaler: dict[str, Any] = {}


class Checkpoint:
    def __init__(self, path: Path, job: dict[str, Any], team: Team) -> None:
        """With a new record where there is no file. One of another `job` is refused."""
        self.path, self.record = path, Record(msgspec.json.decode(msgspec.json.encode(job)))
        self._tensors = defaultdict[str, dict[str, Any]](dict)
        if content := team.leaders_bytes(path.read_bytes() if team.leads and path.exists() else b""):
            self._open(content)

    def restore(self, network: torch.nn.Module, optimiser: torch.optim.Optimizer) -> None:
        network.load_state_dict(self._tensors.pop("network"))
        states = {int(number): self._tensors.pop(number) for number in list(self._tensors)}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": states})
        for parameter, state in optimiser.state.items():
            # Fused optimisers need their state laid out like the parameter.
            for name, value in state.items():
                state[name] = torch.empty_like(parameter).copy_(value) if value.ndim == 4 else value

    def save(self, network: torch.nn.Module, optimiser: torch.optim.Optimizer) -> None:
        tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
        for number, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{name}": value for name, value in state.items()}
        tensors["record/"] = torch.frombuffer(bytearray(msgspec.json.encode(self.record)), dtype=torch.uint8)
        packed = {name: each.contiguous() for name, each in tensors.items()}
        write_atomically(self.path, safetensors.torch.save(packed))

    def _open(self, content: bytes) -> None:
        try:
            for key, value in safetensors.torch.load(content).items():
                part, _, name = key.partition("/")
                self._tensors[part][name] = value
            record = msgspec.json.decode(self._tensors.pop("record")[""].numpy().tobytes(), type=Record)
        except (SafetensorError, KeyError, msgspec.DecodeError):
            raise UserError(f"{self.path} is damaged. Delete it to start again.") from None
        if record.format > CHECKPOINT_FORMAT:
            raise UserError(f"{self.path} has format {record.format}. Upgrade Tracklane to go on from it.")
        if different := [name for name, value in record.job.items() if self.record.job.get(name) != value]:
            raise UserError(
                f"{self.path.parent} holds an unfinished training that differs in its {different[0]}. "
                f"Repeat that command, give another --out, or delete {self.path.name}."
            )
        self.record = record
