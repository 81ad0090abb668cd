"""Assembles an embedder's batches: pairs of crops of one object, each spoiled in its own way."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from tracklane.engines.detector import Pixels, scale
from tracklane.training.classifier.augmentation import crop_augmenter
from tracklane.training.embedder.network import EmbedderDesign
from tracklane.training.embedder.tracks import Track
from tracklane.training.settings import Recipe
from tracklane.training.train.batch_sequence import BatchSequence, numpy_random
from tracklane.training.train.distributed import DistributedContext

_CUT_OFF_CHANCE = 0.25
_HIDDEN_CHANCE = 0.3
_NEW_BACKGROUND_CHANCE = 0.5
_CHANNEL_ORDERS = list(itertools.permutations(range(3)))[1:]
_LEVELS = np.linspace(0, 1, 256)[:, None, None]


class TrackBatches(BatchSequence):
    """Batches of crops, with truths as `contrastive_loss` takes them. The recipe's batch counts crops."""

    def __init__(
        self,
        tracks: Sequence[Track],
        design: EmbedderDesign,
        recipe: Recipe,
        seed: int,
        context: DistributedContext,
    ) -> None:
        super().__init__(len(tracks), recipe, seed, context)
        self._tracks = tracks
        self._design = design
        self._augment = crop_augmenter(recipe.augmentation)

    def assemble(self, indices: list[int], zoom: float) -> tuple[Tensor, Tensor]:
        random = numpy_random()
        pictures, truths = [], []
        for place, index in enumerate(indices[::2]):
            track, pair = self._tracks[index], self._pair(index, random)
            # Given only a few real objects, a network learns them by heart, and then fails on new ones.
            is_spliced, is_recoloured = random.random(2) < self._design.invented
            if is_spliced:
                other = (index + int(random.integers(1, len(self._tracks)))) % len(self._tracks)
                pair = _splice(pair, self._pair(other, random), random)
            if is_recoloured:
                pair = _recolour(pair, random)
            identity = -1 - place if is_spliced or is_recoloured else index
            pictures += [self._spoil(crop, random) for crop in pair]
            truths += 2 * [(identity, track.recording, track.first, track.last)]
        return torch.from_numpy(np.stack(pictures)), torch.tensor(truths)

    def _pair(self, index: int, random: np.random.Generator) -> list[Pixels]:
        """Returns two of a track's crops, at the input size."""
        crops = self._tracks[index].crops
        return [scale(crops[each], self._design.size) for each in random.permutation(len(crops))[:2]]

    def _spoil(self, crop: Pixels, random: np.random.Generator) -> Pixels:
        """Returns a copy with another box, sharpness, background and exposure, and perhaps partly hidden."""
        if random.random() < _CUT_OFF_CHANCE:  # As by the picture's edge, where every track begins and ends.
            kept = int(crop.shape[1] * random.uniform(0.5, 0.9))
            crop = np.ascontiguousarray(crop[:, :kept] if random.random() < 0.5 else crop[:, -kept:])
        picture = np.array(self._augment(crop, self._design.size))
        background, in_front = self._pair(int(random.integers(len(self._tracks))), random)
        if random.random() < _NEW_BACKGROUND_CHANCE:
            side = int(picture.shape[1] * random.uniform(0.1, 0.25))
            picture[:, :side], picture[:, -side:] = background[:, :side], background[:, -side:]
        if random.random() < _HIDDEN_CHANCE:
            _hide_part(picture, in_front, random)
        gains = random.lognormal(0, 0.2) * random.lognormal(0, 0.025, 3)  # Overall, and by channel.
        return np.asarray(cv2.transform(picture, np.diag(gains)), np.uint8)


def _splice(tops: list[Pixels], bottoms: list[Pixels], random: np.random.Generator) -> list[Pixels]:
    """Joins the upper part of one object's crops to the lower part of another's."""
    row = int(len(tops[0]) * random.uniform(0.4, 0.6))
    return [np.vstack([top[:row], bottom[row:]]) for top, bottom in zip(tops, bottoms, strict=True)]


def _recolour(crops: list[Pixels], random: np.random.Generator) -> list[Pixels]:
    """Gives all the crops the same new colours, by swapping their channels and bending their curves."""
    order = random.choice(_CHANNEL_ORDERS)
    gammas = random.lognormal(0, 0.3) * random.lognormal(0, 0.1, 3)
    curves = (255 * _LEVELS**gammas).astype(np.uint8)
    return [np.asarray(cv2.LUT(crop.take(order, axis=2), curves), np.uint8) for crop in crops]


def _hide_part(picture: Pixels, other: Pixels, random: np.random.Generator) -> None:
    """Lets another object's crop reach into the picture from the left, the right or below."""
    height, width, _ = picture.shape
    share = random.uniform(0.2, 0.5)
    rows, columns, margin = int(height * share), int(width * share), width // 5
    match random.integers(3):
        case 0:
            picture[:, :columns] = other[:, -columns - margin : -margin]
        case 1:
            picture[:, -columns:] = other[:, margin : columns + margin]
        case _:
            picture[-rows:] = other[:rows]
