"""`tracklane train`: from labelled images to a trained network."""

import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from filelock import FileLock, Timeout
from msgspec.structs import replace

from engines.bundle import MANIFEST_FILE
from engines.errors import UserError
from engines.manifest import MOST_SIDE, Size
from training import sizing
from training.batches import Batches, Examples
from training.checkpoint import CHECKPOINT_FILE
from training.datasets import Dataset
from training.datasets.images import LabelledImage
from training.deliver import deliver
from training.detectors import family_class
from training.loop import Length, Loop, fastest_precision
from training.parts.backbones import ORIGINAL, timm_name
from training.parts.network import Network
from training.scores import Scores
from training.settings import Recipe, changed
from training.staging import refuse_strangers
from training.team import Team, join_team

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 10
MOST_CLASSES = 2000
_LEAST_SIDE = 64
_LEAST_TO_HOLD_OUT, _MOST_CHECKED, _MOST_CHECKED_WITH_SEARCH = 30, 300, 24


class Job(NamedTuple):
    """What the user asked for."""

    family: str
    data: Path
    split: str | None = None
    backbone: str | None = None
    paper: bool = False
    from_scratch: bool = False
    size: Size | None = None
    minutes: float | None = None
    epochs: int | None = None
    precision: str | None = None
    seed: int = 0
    changes: Mapping[str, Any] = {}


def train(job: Job, out: Path, gpu: int | None = None) -> Scores | None:
    """The leading process returns the scores on the images that were kept for checking."""
    with join_team(gpu) as team:
        if not team.leads:
            logging.getLogger("training").setLevel(logging.ERROR)
            return _train(job, out, team)
        if (out / MANIFEST_FILE).exists() and not (out / CHECKPOINT_FILE).exists():
            raise UserError(f"{out} already holds a model. Give another --out, or delete it.")
        refuse_strangers(out)
        out.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(out / ".training.lock", blocking=False):
                return _train(job, out, team)
        except Timeout:
            raise UserError(f"Another training is writing to {out}.") from None


def _train(job: Job, out: Path, team: Team) -> Scores | None:
    images, checked = _choose_images(job)
    labels = sorted(_classes_in(images))
    if len(labels) > MOST_CLASSES:
        raise UserError(f"{job.data} has {len(labels)} classes, and at most {MOST_CLASSES} can be trained.")
    torch.manual_seed(job.seed)
    network, recipe = _make_network(job, images, len(labels))
    precision, length = (
        job.precision or fastest_precision(team.device),
        _length(job, recipe, len(images), team),
    )
    design = network.design
    log.info(
        "Training %s on %s at %s, in %s on %d %s.",
        *(job.family, design.backbone, design.size, precision, team.size),
        "GPU" + "s" * (team.size > 1)
        if team.device.type == "cuda"
        else "CPU process" + "es" * (team.size > 1),
    )
    examples = Examples(images, labels, network)
    # A resumed training must be the same one. Its data may have moved, and its machine changed.
    fingerprint = hashlib.sha256(msgspec.json.encode([(each.path.name, each.annotations) for each in images]))
    identity = job._asdict() | {"data": fingerprint.hexdigest(), "processes": team.size}
    descent = length._replace(seconds=length.seconds * (1 - network.FINISHING_SHARE))
    record = Loop(network, recipe, precision, team).run(
        Batches(examples, recipe, job.seed, team), descent, out / CHECKPOINT_FILE, identity
    )
    if not team.leads:
        return None
    log.info("%d steps in %.1f minutes.", record.steps, record.seconds / 60)
    network.eval().finish(examples, length.seconds * network.FINISHING_SHARE)
    checked = checked[: _MOST_CHECKED_WITH_SEARCH if network.search else _MOST_CHECKED]
    scores = deliver(network, job.family, labels, checked, record, out, team.device.index)
    (out / CHECKPOINT_FILE).unlink()
    return scores


def _choose_images(job: Job) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Those to train on, and those to set the thresholds and draw the plots with. Never the test split."""
    dataset, random = Dataset(job.data), np.random.default_rng(0)
    images = dataset.read(job.split, ("train", "trainval"))
    trained = {image.path for image in images}
    validation = dataset.read(name, may_be_empty=True) if (name := dataset.choose(["val"])) else []
    checked = [
        validation[n] for n in random.permutation(len(validation)) if validation[n].path not in trained
    ]
    if not _classes_in(checked):
        shuffled = [images[n] for n in random.permutation(len(images))]
        checked, rest = (
            shuffled[: min(len(images) // 10, _MOST_CHECKED)],
            shuffled[min(len(images) // 10, _MOST_CHECKED) :],
        )
        if (
            len(images) >= _LEAST_TO_HOLD_OUT
            and _classes_in(checked)
            and _classes_in(rest) == _classes_in(images)
        ):
            log.info("There is no validation split, so %d images are kept aside.", len(checked))
            images = rest
        else:
            log.warning("No images can be kept aside, so the scores will be those of the training images.")
            checked = shuffled
    checked.insert(0, checked.pop(next(n for n, image in enumerate(checked) if _classes_in([image]))))
    return images, checked


def _classes_in(images: Sequence[LabelledImage]) -> set[str]:
    return {item.label for image in images for item in image.annotations if item.counts}


def _make_network(job: Job, images: Sequence[LabelledImage], classes: int) -> tuple[Network, Recipe]:
    family = family_class(job.family)
    size = job.size or (family.PAPER_SIZE if job.paper else sizing.default_size(family, images))
    if not all(_LEAST_SIDE <= side <= MOST_SIDE for side in size):
        raise UserError(f"The input's sides must be from {_LEAST_SIDE} to {MOST_SIDE}, not {size}.")
    try:
        if job.paper:
            design, recipe = family.paper(size, classes), family.PAPER_RECIPE
        else:
            design, recipe = (
                family.fitted(size, sizing.object_shapes(size, family.FIT, images)),
                family.RECIPE,
            )
        if job.backbone and job.backbone.lower() == ORIGINAL:
            # The original's maps and input are the paper's.
            paper = msgspec.structs.asdict(family.paper(family.PAPER_SIZE, classes))
            design = replace(
                design, **{name: paper[name] for name in paper.keys() & {"backbone", "stride", "warp"}}
            )
        elif job.backbone:
            design = replace(design, backbone=timm_name(job.backbone))
        design, recipe = changed((design, recipe), job.changes)
        network = family(design, classes, pretrained=not job.from_scratch)
        if not network.search:
            with torch.no_grad():
                network.eval()(torch.zeros(1, *sizing.input_spec(network).sizes[0], 3, dtype=torch.uint8))
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"{job.family} cannot be built with these settings: {str(error).splitlines()[0]}."
        ) from None
    return network, recipe


def _length(job: Job, recipe: Recipe, images: int, team: Team) -> Length:
    epochs = job.epochs or (None if job.minutes else recipe.epochs)
    minutes = job.minutes or (math.inf if epochs else DEFAULT_MINUTES)
    steps = math.ceil(epochs * images / (recipe.batch * recipe.passes * team.size)) if epochs else math.inf
    return Length(steps, 60 * minutes)
