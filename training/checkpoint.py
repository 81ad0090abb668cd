"""All that a training needs to go on after a kill, in one safetensors file."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from msgspec import Struct
from safetensors import SafetensorError

from engines.errors import UserError
from engines.files import write_atomically
from training.team import Team

CHECKPOINT_FILE = "checkpoint.safetensors"
CHECKPOINT_FORMAT = 1


class Record(Struct):
    """How far a training has come."""

    job: dict[str, Any]
    """What it was started with."""
    format: int = CHECKPOINT_FORMAT
    steps: int = 0
    seconds: float = 0
    losses: dict[str, list[float]] = {}
    """By name and step."""
    scaler: dict[str, Any] = {}


def save(path: Path, record: Record, network: torch.nn.Module, optimiser: torch.optim.Optimizer) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": value for name, value in state.items()}
    tensors["record/"] = torch.frombuffer(bytearray(msgspec.json.encode(record)), dtype=torch.uint8)
    write_atomically(
        path, safetensors.torch.save({name: each.contiguous() for name, each in tensors.items()})
    )


def resume(
    path: Path, job: dict[str, Any], network: torch.nn.Module, optimiser: torch.optim.Optimizer, team: Team
) -> Record:
    """A new record where there is no checkpoint."""
    job = msgspec.json.decode(msgspec.json.encode(job))
    if not (content := team.leaders_bytes(path.read_bytes() if team.leads and path.exists() else b"")):
        return Record(job)
    parts = defaultdict[str, dict[str, Any]](dict)
    try:
        for key, value in safetensors.torch.load(content).items():
            part, _, name = key.partition("/")
            parts[part][name] = value
        record = msgspec.json.decode(parts.pop("record")[""].numpy().tobytes(), type=Record)
    except (SafetensorError, KeyError, msgspec.DecodeError):
        raise UserError(f"{path} is damaged. Delete it to start again.") from None
    if record.format > CHECKPOINT_FORMAT:
        raise UserError(f"{path} has format {record.format}. Upgrade Tracklane to go on from it.")
    if different := [name for name, value in record.job.items() if job.get(name) != value]:
        raise UserError(
            f"{path.parent} holds an unfinished training that differs in its {different[0]}. "
            f"Repeat that command, give another --out, or delete {path.name}."
        )
    network.load_state_dict(parts.pop("network"))
    states = {int(number): state for number, state in parts.items()}
    optimiser.load_state_dict({**optimiser.state_dict(), "state": states})
    for parameter, state in optimiser.state.items():
        for name, value in state.items():  # Fused optimisers need their state laid out like the parameter.
            state[name] = torch.empty_like(parameter).copy_(value) if value.ndim == 4 else value
    return record
