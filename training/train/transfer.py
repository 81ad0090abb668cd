"""Carries a finished model's weights into a network that may have other classes, for `--from`."""

import logging
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.training import trained
from tracklane.training.parts import svd
from tracklane.training.parts.network import Network
from tracklane.training.parts.trainable import ClassRows, Trainable
from tracklane.training.scores import canonical_label

log = logging.getLogger(__name__)

LR_FACTOR = 0.5
"""A trained network goes on at this fraction of the learning rate that a new one starts with."""
_MAX_CLASSES_LISTED = 8


def check_start(bundle: Bundle, family: str) -> None:
    """Refuses a model that `tracklane train FAMILY --from` cannot go on from."""
    manifest = bundle.manifest
    if manifest.importer == "huggingface" and manifest.task == "detector":
        own_family = "finetune"
    elif manifest.importer == "trained" and trained.NETWORK_FILE in manifest.checksums:
        own_family = trained.read_description(bundle).family
    else:
        raise UserError(
            f"{manifest.name} cannot be trained further. --from takes the output of `tracklane train` or "
            "`specialise`, or a DETR, RT-DETR or D-FINE."
        )
    if own_family != family:
        raise UserError(f"To go on from {manifest.name}, use `tracklane train {own_family}`, not {family}.")


def describe_start(bundle: Bundle, family: str) -> trained.Description:
    """Returns the description of the network that an earlier training of this family made."""
    check_start(bundle, family)
    return trained.read_description(bundle)


def load_detector(bundle: Bundle, family: str) -> Network:
    """Loads the detector of an earlier training of this family, with any compressed layers made whole."""
    check_start(bundle, family)
    network = trained.load_module(bundle)
    svd.expand(network)
    return network


def match_classes(old: Sequence[str], new: Sequence[str]) -> Tensor:
    """Returns a (new, old) matrix with a 1 where two classes have one name, and logs what changes."""
    old_ids = {canonical_label(label): index for index, label in enumerate(old) if label}
    sources = torch.zeros(len(new), len(old))
    for row, label in zip(sources, new, strict=True):
        if (index := old_ids.get(canonical_label(label))) is not None:
            row[index] = 1
    kept = int(sources.sum())
    log.info("Classes: %d kept from the earlier model, %d new.", kept, len(new) - kept)
    if lost := [label for label, used in zip(old, sources.any(0), strict=True) if label and not used]:
        listed = ", ".join(map(repr, lost[:_MAX_CLASSES_LISTED]))
        rest = f" and {len(lost) - _MAX_CLASSES_LISTED} more" if len(lost) > _MAX_CLASSES_LISTED else ""
        log.warning("The data has no %s%s, so the new model will not know them.", listed, rest)
    return sources


def transfer_weights(old: Mapping[str, Tensor], new: Trainable, sources: Tensor) -> None:
    """Copies the weights `old` into `new`. Raises ValueError if they differ in more than their classes.

    `sources` is (new classes, old classes). Each new class gets that weighted sum of the old classes'
    weights, or keeps its initial ones if its row is empty.
    """
    layouts = new.class_layers()
    weights = new.state_dict()
    if unmatched := old.keys() ^ weights.keys():
        raise ValueError(f"only one of it and the model of --from has {min(unmatched)}")
    for name, value in weights.items():
        earlier = old[name]
        layout = layouts.get(new.get_submodule(name.rpartition(".")[0]))
        if layout is None and earlier.shape == value.shape:
            value.copy_(earlier)
        elif layout is None or not _copy_classes(earlier, value, layout, sources):
            raise ValueError(f"its {name} has another shape than in the model of --from")


def _copy_classes(old: Tensor, new: Tensor, layout: ClassRows, sources: Tensor) -> bool:
    """Fills one class layer's weight or bias. Returns False if the two do not have the same layout."""
    new_slots, old_slots = (layout.before + classes + layout.after for classes in sources.shape)
    if old.shape[1:] != new.shape[1:] or len(old) * new_slots != len(new) * old_slots:
        return False
    mixture = torch.block_diag(torch.eye(layout.before), sources, torch.eye(layout.after))
    groups = len(new) // (new_slots * layout.width)
    mixed = mixture @ old.reshape(groups, old_slots, -1)
    initial = new.reshape(mixed.shape)
    new.copy_(torch.where(mixture.any(1, keepdim=True), mixed, initial).reshape(new.shape))
    return True
