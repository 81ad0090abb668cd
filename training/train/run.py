"""The steps of a training, in order."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec
import torch

from tracklane.engines.bundle import MANIFEST_FILE
from tracklane.engines.errors import UserError
from tracklane.training.datasets.images import classes_in, fingerprint
from tracklane.training.scores import Scores
from tracklane.training.staging import locked, refuse_strangers
from tracklane.training.train.batches import Batches, Examples
from tracklane.training.train.checkpoint import CHECKPOINT_FILE, Checkpoint
from tracklane.training.train.deliver import deliver
from tracklane.training.train.job import MAX_CHECKED, Job
from tracklane.training.train.loop import Loop, fastest_precision
from tracklane.training.train.team import join_team

log = logging.getLogger(__name__)

_MAX_CHECKED_WITH_SEARCH = 24


def train(job: Job, out: Path, gpu: int | None = None) -> Scores | None:
    """The leading process returns the scores on the images that were kept for checking."""
    with join_team(gpu) as team, _writing_to(out) if team.leads else _quiet():
        images, checked = job.images()
        labels = sorted(classes_in(images))
        # A resumed training must be the same one, though its data may have moved.
        identity = job._asdict() | {"data": fingerprint(images), "processes": team.size}
        checkpoint = Checkpoint(out / CHECKPOINT_FILE, identity, team)
        record = checkpoint.record

        torch.manual_seed(job.seed)
        network, recipe = job.network(images, record.settings)
        record.settings = msgspec.to_builtins(network.design) | msgspec.to_builtins(recipe)
        precision = job.precision or fastest_precision(team.device)
        design = network.design
        log.info(
            "Training %s on %s at %s, in %s on %s.", job.family, design.backbone, design.size, precision, team
        )

        examples, length = Examples(images, labels, network), job.length(recipe, len(images), team.size)
        descent = length._replace(seconds=length.seconds * (1 - network.FINISHING_SHARE))
        Loop(network, recipe, precision, team).run(
            Batches(examples, recipe, job.seed, team), descent, checkpoint
        )
        if not team.leads:
            return None
        log.info("%d steps in %.1f minutes.", record.steps, record.seconds / 60)
        network.eval().finish(examples, length.seconds * network.FINISHING_SHARE)

        checked = checked[: _MAX_CHECKED_WITH_SEARCH if network.search else MAX_CHECKED]
        scores = deliver(network, job.family, labels, checked, record, out, team.device.index)
        checkpoint.path.unlink()
        return scores


@contextlib.contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    if (out / MANIFEST_FILE).exists() and not (out / CHECKPOINT_FILE).exists():
        raise UserError(f"{out} already holds a model. Give another --out, or delete it.")
    refuse_strangers(out)
    with locked(out):
        yield


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The leader says it all."""
    logging.getLogger("tracklane.training").setLevel(logging.ERROR)
    yield
