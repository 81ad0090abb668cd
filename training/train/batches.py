"""The user's images as a network is trained on them."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import joblib
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from tracklane.engines.boxes import Floats
from tracklane.engines.detector import Pixels, pad_batch, scale
from tracklane.engines.manifest import Size, plain_label
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.parts.network import Example, Network
from tracklane.training.parts.truth import Truth
from tracklane.training.progress import progress
from tracklane.training.settings import Augmentation, Recipe
from tracklane.training.train import sizing
from tracklane.training.train.lighting import relight
from tracklane.training.train.pasting import Paster
from tracklane.training.train.team import Team

_IGNORED, _PROPOSAL = -1, -2
"""In the place of a class, so that all boxes go through the transforms together."""
_KEPT_BYTES = 2**30
_SHARPNESS = 1.5
"""Pictures are kept this much larger than the input, for crops to zoom into."""
_STEPS_PER_SCALE = 10


class Examples(Sequence[Example]):
    """Scaled for the network, and not augmented. Those that first show a class come first."""

    def __init__(self, images: Sequence[LabelledImage], labels: Sequence[str], network: Network) -> None:
        self._numbers = {plain_label(label): number for number, label in enumerate(labels)}
        shuffled = [images[n] for n in np.random.default_rng(0).permutation(len(images))]
        firsts = {
            item.label: n for n, image in enumerate(shuffled) for item in image.annotations if item.counts
        }
        self._images = [shuffled[n] for n in dict.fromkeys([*firsts.values(), *range(len(images))])]
        self.size, self.fit, self._search = network.design.size, network.FIT, network.search
        kept = _KEPT_BYTES // round(3 * self.size.height * self.size.width * _SHARPNESS**2)
        self._pixels = functools.lru_cache(kept)(self._read)
        self._proposals: list[Tensor] = [torch.zeros(0, 4)] * len(images)
        if self._search:
            with ThreadPoolExecutor(joblib.cpu_count()) as pool:
                found = pool.map(self._propose, range(len(images)))
                self._proposals = list(progress(found, "Selective search", len(images)))

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        return self.example(index, lambda sample: sample)

    def example(self, index: int, transform: Any, factor: float = 1, pasted: int = 0) -> Example:
        image, (pixels, labelled, kinds) = self._images[index], self._labelled(index)
        if pasted:
            pixels, labelled, more = self._paster.paste(pixels, labelled, pasted, _numpy_random())
            kinds += more
        proposals = self._proposals[index] * _corner_units(Size(*pixels.shape[:2]))
        sample = {
            "picture": tv_tensors.Image(torch.from_numpy(pixels).permute(2, 0, 1)),
            "boxes": tv_tensors.BoundingBoxes(
                torch.cat([torch.tensor(labelled).float(), proposals]),
                format="XYXY",
                canvas_size=pixels.shape[:2],
            ),
            "labels": torch.tensor(kinds + [_PROPOSAL] * len(proposals), dtype=torch.long),
        }
        content = sizing.content_size(self.size, self.fit, image.size, factor)
        sample = v2.Resize(content)(transform(sample))
        boxes = sample["boxes"].as_subclass(Tensor)
        kept = (boxes[:, 2:] > boxes[:, :2]).all(1)  # A crop empties the boxes that it leaves out.
        boxes, classes = boxes[kept], sample["labels"][kept]
        objects, extent = classes >= 0, _corner_units(content)[:2]
        truth = Truth(
            boxes[objects], classes[objects], extent, boxes[classes == _IGNORED], boxes[classes == _PROPOSAL]
        )
        return Example(sample["picture"].as_subclass(Tensor).permute(1, 2, 0), truth)

    @functools.cached_property
    def _paster(self) -> Paster:
        return Paster(len(self), self._labelled)

    def _labelled(self, index: int) -> tuple[Pixels, Floats, list[int]]:
        """The picture as it is kept, the boxes in its pixels, and their classes."""
        image, pixels = self._images[index], self._pixels(index)
        kinds = [
            self._numbers[plain_label(item.label)] if item.counts else _IGNORED for item in image.annotations
        ]
        boxes = np.array([item.box for item in image.annotations]).reshape(-1, 4)
        return pixels, boxes * np.tile(np.divide(pixels.shape[:2], image.size)[::-1], 2), kinds

    def _read(self, index: int) -> Pixels:
        image = self._images[index]
        wanted = sizing.content_size(self.size, self.fit, image.size, _SHARPNESS)
        return scale(image.read(), Size(*map(min, wanted, image.size)))

    def _propose(self, index: int) -> Tensor:
        """As fractions of the picture."""
        assert self._search is not None
        content = sizing.content_size(self.size, self.fit, self._images[index].size)
        return self._search(scale(self._images[index].read(), content), cached=True) / _corner_units(content)


def _numpy_random() -> np.random.Generator:
    """It follows from torch's seed, like the rest of a batch."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def _corner_units(size: Size) -> Tensor:
    return torch.tensor(size[::-1] * 2, dtype=torch.float32)


class Batch(NamedTuple):
    pictures: Tensor
    truths: list[Truth]
    seed: int
    """For what the network draws at random."""


class Batches(Dataset[Batch]):
    """Each depends only on the seed, its number and the process, so resuming needs no more state."""

    def __init__(self, examples: Examples, recipe: Recipe, seed: int, team: Team) -> None:
        self._examples, self._recipe, self._seed, self._team = examples, recipe, seed, team
        self._order = functools.lru_cache(2)(lambda epoch: self._random(0, epoch).permutation(len(examples)))
        self._geometry, self._colour = _geometry(recipe.augmentation), _colour(recipe.augmentation)

    def __getitem__(self, number: int) -> Batch:
        size, turn = self._recipe.batch, number * self._team.size + self._team.rank
        own_seed, network_seed = self._random(1, turn).integers(2**62, size=2).tolist()
        torch.manual_seed(own_seed)
        period = number // (_STEPS_PER_SCALE * self._recipe.passes)
        factor = self._random(2, period).choice(self._recipe.augmentation.scales)
        places = (divmod(turn * size + n, len(self._examples)) for n in range(size))
        changes = self._geometry, factor, self._recipe.augmentation.pasted
        examples = [self._examples.example(self._order(epoch)[n], *changes) for epoch, n in places]
        pictures = [self._colour(each.picture) for each in examples]
        whole = Size(*np.max([each.shape[:2] for each in pictures], axis=0).tolist())
        whole = whole if self._examples.fit == "stretch" else sizing.rounded_up(whole)
        padded = torch.from_numpy(pad_batch(sizing.PADDING, pictures, whole))
        return Batch(padded, [each.truth for each in examples], network_seed)

    def _random(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose, number])


def _geometry(settings: Augmentation) -> Any:
    zoom_out = v2.RandomZoomOut({tv_tensors.Image: sizing.PADDING, "others": 0}, (1, settings.zoom_out))
    # An overlap of 1 stands for no crop. A crop is stretched to the picture's shape, so its own is free.
    crop = v2.RandomIoUCrop(settings.least_crop, 1, 0.5, 2, [*settings.crop_overlaps, 1], trials=50)
    flip = v2.RandomHorizontalFlip(settings.flip)

    def transform(sample: dict[str, Any]) -> Any:
        sample = zoom_out(sample) if settings.zoom_out > 1 else sample
        return flip(crop(sample) if len(sample["boxes"]) else sample)

    return transform


def _colour(settings: Augmentation) -> Callable[[Tensor], Pixels]:
    """Only SSD's changes hues, which may be all that tells two classes apart."""
    if settings.colour == "harsh":
        return lambda picture: relight(picture.contiguous().numpy(), _numpy_random())
    choices = {
        "none": v2.Identity(),
        "mild": v2.ColorJitter(0.2, 0.2, 0.2),
        "ssd": v2.RandomPhotometricDistort(),
    }
    return lambda picture: choices[settings.colour](picture.permute(2, 0, 1)).permute(1, 2, 0).numpy()
