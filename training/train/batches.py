"""Turns labelled images into the scaled, augmented batches that a network is trained on."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from tracklane.engines.detector import Pixels, pad_batch, scale
from tracklane.engines.manifest import Size, plain_label
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.network import Example, Network
from tracklane.training.progress import progress
from tracklane.training.settings import Augmentation, Recipe
from tracklane.training.train import sizing
from tracklane.training.train.batch_sequence import BatchSequence, Truths, numpy_random
from tracklane.training.train.distributed import DistributedContext
from tracklane.training.train.lighting import relight
from tracklane.training.train.pasting import LabelledPicture, Paster
from tracklane.training.train.splits import shuffled

# Class IDs for boxes that are not objects, so that all boxes go through the transforms together.
_IGNORED = -1
_PROPOSAL = -2
_CACHE_BYTES = 2**30
CACHE_SCALE = 1.5
"""Pictures are cached this much larger than the network's input, for crops to zoom into."""

Sample = dict[str, Any]
"""What torchvision's transforms take and return: a "picture", its "boxes" and their "labels"."""


class Examples(Sequence[Example]):
    """The training images, scaled for one network. Indexing gives an example that is not augmented.

    The order is shuffled, but begins with images that between them show every class.
    """

    def __init__(self, images: Sequence[LabelledImage], labels: Sequence[str], network: Network) -> None:
        self._class_ids = {plain_label(label): class_id for class_id, label in enumerate(labels)}
        self._images = _shuffle_with_every_class_first(images)
        self.size = network.design.size
        self.fit = network.FIT
        self._search = network.search
        self._cached_pixels = functools.lru_cache(cached_picture_count(self.size))(self._read_pixels)
        self._proposals: list[Tensor] = [torch.zeros(0, 4)] * len(images)
        if self._search:
            with ThreadPoolExecutor(joblib.cpu_count()) as pool:
                proposals = pool.map(self._propose, range(len(images)))
                self._proposals = list(progress(proposals, "Selective search", len(images)))

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        return self.augmented(index, lambda sample: sample)

    def augmented(
        self, index: int, transform: Callable[[Sample], Sample], zoom: float = 1, max_pasted: int = 0
    ) -> Example:
        """Returns one example after pasting objects in, transforming it, and scaling it for the network.

        `zoom` multiplies the input size. The example's boxes are in the pixels of its scaled picture.
        """
        labelled = self._labelled_picture(index)
        if max_pasted:
            labelled = self._paster.paste(labelled, max_pasted, numpy_random())
        proposals = self._proposals[index] * _corner_units(Size(*labelled.pixels.shape[:2]))
        sample = {
            "picture": tv_tensors.Image(torch.from_numpy(labelled.pixels).permute(2, 0, 1)),
            "boxes": tv_tensors.BoundingBoxes(
                torch.cat([torch.tensor(labelled.boxes).float(), proposals]),
                format="XYXY",
                canvas_size=labelled.pixels.shape[:2],
            ),
            "labels": torch.tensor(labelled.class_ids + [_PROPOSAL] * len(proposals), dtype=torch.long),
        }
        content = sizing.content_size(self.size, self.fit, self._images[index].size, zoom)
        sample = v2.Resize(content)(transform(sample))
        boxes = sample["boxes"].as_subclass(Tensor)
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)  # A crop empties the boxes that it leaves out.
        boxes, class_ids = boxes[has_area], sample["labels"][has_area]
        is_object = class_ids >= 0
        truth = GroundTruth(
            boxes=boxes[is_object],
            classes=class_ids[is_object],
            image_size=_corner_units(content)[:2],
            ignored=boxes[class_ids == _IGNORED],
            proposals=boxes[class_ids == _PROPOSAL],
        )
        return Example(sample["picture"].as_subclass(Tensor).permute(1, 2, 0), truth)

    @functools.cached_property
    def _paster(self) -> Paster:
        return Paster(len(self), self._labelled_picture)

    def _labelled_picture(self, index: int) -> LabelledPicture:
        """Returns the cached picture, with its boxes scaled to match."""
        image, pixels = self._images[index], self._cached_pixels(index)
        class_ids = [
            self._class_ids[plain_label(item.label)] if item.counts else _IGNORED
            for item in image.annotations
        ]
        boxes = np.array([item.box for item in image.annotations]).reshape(-1, 4)
        y_scale, x_scale = np.divide(pixels.shape[:2], image.size)
        return LabelledPicture(pixels, boxes * (x_scale, y_scale, x_scale, y_scale), class_ids)

    def _read_pixels(self, index: int) -> Pixels:
        """Reads a picture at the size that is cached, which is never larger than its own."""
        image = self._images[index]
        wanted = sizing.content_size(self.size, self.fit, image.size, CACHE_SCALE)
        return scale(image.read(), Size(*map(min, wanted, image.size)))

    def _propose(self, index: int) -> Tensor:
        """Returns selective search's (N, 4) boxes for an image, with corners as fractions of it."""
        assert self._search is not None
        content = sizing.content_size(self.size, self.fit, self._images[index].size)
        return self._search(scale(self._images[index].read(), content), cached=True) / _corner_units(content)


class Batches(BatchSequence):
    """An endless sequence of a detector's augmented batches."""

    def __init__(self, examples: Examples, recipe: Recipe, seed: int, context: DistributedContext) -> None:
        super().__init__(len(examples), recipe, seed, context)
        self._examples = examples
        self._geometry = _geometry_transform(recipe.augmentation)
        self._colour = colour_transform(recipe.augmentation)

    def assemble(self, indices: list[int], zoom: float) -> tuple[Tensor, Truths]:
        max_pasted = self.recipe.augmentation.max_pasted
        examples = [self._examples.augmented(index, self._geometry, zoom, max_pasted) for index in indices]
        pictures = [self._colour(example.picture) for example in examples]
        size = Size(*np.max([picture.shape[:2] for picture in pictures], axis=0).tolist())
        if self._examples.fit != "stretch":
            size = sizing.round_up_to_stride(size)
        padded = torch.from_numpy(pad_batch(sizing.PADDING, pictures, size))
        return padded, [example.truth for example in examples]


def cached_picture_count(size: Size) -> int:
    """Returns how many pictures are kept in memory, for a network with this input."""
    return _CACHE_BYTES // round(3 * size.height * size.width * CACHE_SCALE**2)


def _shuffle_with_every_class_first(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    mixed = shuffled(images)
    index_of_class = {
        item.label: index for index, image in enumerate(mixed) for item in image.annotations if item.counts
    }
    return [mixed[index] for index in dict.fromkeys([*index_of_class.values(), *range(len(images))])]


def _corner_units(size: Size) -> Tensor:
    """Returns the four factors that turn a box's corners from fractions of `size` into pixels."""
    return torch.tensor([size.width, size.height, size.width, size.height], dtype=torch.float32)


def _geometry_transform(settings: Augmentation) -> Callable[[Sample], Sample]:
    """Returns SSD's random zoom-out, crop and flip, which move the boxes with the picture."""
    zoom_out = v2.RandomZoomOut({tv_tensors.Image: sizing.PADDING, "others": 0}, (1, settings.zoom_out))
    crop = v2.RandomIoUCrop(
        min_scale=settings.min_crop,
        max_scale=1,
        # A crop is stretched to the picture's shape, so its aspect ratio may vary.
        min_aspect_ratio=0.5,
        max_aspect_ratio=2,
        sampler_options=[*settings.crop_overlaps, 1],  # An overlap of 1 stands for no crop.
        trials=50,
    )
    flip = v2.RandomHorizontalFlip(settings.flip)

    def transform(sample: Sample) -> Any:
        if settings.zoom_out > 1:
            sample = zoom_out(sample)
        if len(sample["boxes"]):
            sample = crop(sample)
        return flip(sample)

    return transform


def colour_transform(settings: Augmentation) -> Callable[[Tensor], Pixels]:
    """Returns a random change of colour for (height, width, 3) uint8 RGB pictures.

    Only "ssd" changes hues, which may be all that tells two classes apart.
    """
    if settings.colour == "harsh":
        return lambda picture: relight(picture.contiguous().numpy(), numpy_random())
    transform = {
        "none": v2.Identity(),
        "mild": v2.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.2),
        "ssd": v2.RandomPhotometricDistort(),
    }[settings.colour]
    return lambda picture: transform(picture.permute(2, 0, 1)).permute(1, 2, 0).numpy()
