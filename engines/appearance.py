"""Describes how an object looks, as a vector by which `tracklane find` ranks tracks.

The colours are histograms of horizontal stripes, so a picture and its mirror image have the same vector.
"""

import functools
import hashlib

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.detector import Pixels, scale
from tracklane.engines.manifest import Size

Vector = NDArray[np.float32]

LENGTH = 256
"""The most numbers in a vector."""
_COLOUR_SPACE = "colour-1"
"""Histories hold vectors under this name, so the way that they are made must never change."""

_GRID = Size(32, 16)
"""Every crop is stretched to this size."""
_LIGHTNESS_BINS = 10
_CHROMA_BINS = 3
_EDGE_BINS = 3
_TEXTURE_WEIGHT = 0.7
"""How much the histograms of edges count, where those of colours count 1."""
_EMBEDDING_WEIGHT = 0.7
"""How much an embedder's row counts, where colours and edges count 1. So it gives a third of the likeness."""


def _bell(distance: NDArray[np.floating], width: float | NDArray[np.floating]) -> Vector:
    return np.asarray(np.exp(-0.5 * (distance / width) ** 2), np.float32)


# The middle of each row and column of the grid, as a fraction of the crop from its top and from its axis.
_Y = (np.arange(_GRID.height) + 0.5) / _GRID.height
_X = (np.arange(_GRID.width) + 0.5) / _GRID.width - 0.5
_STRIPES = _bell(_Y - np.linspace(0.06, 0.85, 8)[:, None], 0.045)
"""(stripes, rows): how much each row belongs to each stripe."""
_NEARBY_ROWS = _bell(_Y - _Y[:, None], 0.2)
_CENTRE = _bell(_X, np.interp(_Y, (0, 0.25), (0.125, 0.25))[:, None])
"""(rows, columns): where the object probably is. Heads and roofs are narrower than what is below them."""
_SIDES = np.broadcast_to((2 * _X) ** 6, _GRID).astype(np.float32)
"""(rows, columns): where the background probably is."""


def space_of(embedder_digest: str | None) -> str:
    """Returns the name of the vectors that are made with an embedder, or with none."""
    return f"{_COLOUR_SPACE}+{embedder_digest}" if embedder_digest else _COLOUR_SPACE


def appearance_vector(crop: Pixels, embedding: Vector | None = None) -> Vector:
    """Returns a vector of unit length for an RGB crop of one object, and any embedder's row for that crop.

    The dot product of two is their likeness. With an embedder, that is a weighted mean of the colours'
    likeness and the rows'.
    """
    histograms = _histograms(crop)
    if embedding is None:
        return _shorten(histograms, LENGTH)
    row = _EMBEDDING_WEIGHT * _shorten(embedding.astype(np.float32), LENGTH // 2)
    return unit(np.concatenate([_shorten(histograms, LENGTH // 2), row]))


def unit(vectors: Vector) -> Vector:
    """Scales a vector, or each row of a matrix, to length 1. Zeros stay zeros."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def _histograms(crop: Pixels) -> Vector:
    """Returns the histograms of colours and of edges in each stripe, joined end to end."""
    red, green, blue = np.moveaxis(_stretch(crop).astype(np.float32), -1, 0)
    grey = (red + green + blue) / 3
    # Dark and dull shades get the finer steps, since most clothes and cars have them.
    lightness = (grey / 255) ** 0.6
    # Dividing by brightness keeps a colour's hue in the shade. The offset keeps noise out of black's.
    chroma = np.stack([red - green, blue - (red + green) / 2]) / (grey + 20)
    redness, blueness = _soft_bins(0.5 + 0.65 * chroma / (np.abs(chroma) + 0.2), _CHROMA_BINS)
    colours = _joint(_soft_bins(lightness, _LIGHTNESS_BINS), _joint(redness, blueness))
    slopes = np.abs(np.stack(np.gradient(lightness)))
    edges = _joint(*_soft_bins(slopes / (slopes + 0.03), _EDGE_BINS))
    weights = _CENTRE * _foreground(colours)
    # Dot products of square roots give the Hellinger likeness, in which one common bin cannot drown the rest.
    colour_part, edge_part = (
        unit(np.sqrt(_pool(bins, weights, _STRIPES)).ravel()) for bins in (colours, edges)
    )
    return np.concatenate([colour_part, _TEXTURE_WEIGHT * edge_part])


def _stretch(crop: Pixels) -> Pixels:
    """Returns a crop on the grid. Averaging 4 by 4 samples is far cheaper than averaging every pixel."""
    samples = cv2.resize(crop, (4 * _GRID.width, 4 * _GRID.height), interpolation=cv2.INTER_LINEAR)
    return scale(np.asarray(samples), _GRID)


def _soft_bins(values: Vector, count: int) -> Vector:
    """Shares each value from 0 to 1 between its two nearest bins, on a new last axis."""
    places = values.clip(0, 1)[..., None] * (count - 1)
    return np.asarray(np.maximum(0, 1 - np.abs(places - np.arange(count, dtype=np.float32))))


def _joint(first: Vector, second: Vector) -> Vector:
    """Returns each pixel's share of every pair of bins, given its (rows, columns, bins) shares of each."""
    return (first[..., :, None] * second[..., None, :]).reshape(*_GRID, -1)


def _pool(bins: Vector, weights: Vector, bands: Vector) -> Vector:
    """Returns a histogram that sums to 1 for each band of rows, with each pixel counted by its weight."""
    counts = bands @ (weights[:, None, :] @ bins)[:, 0]
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _foreground(colours: Vector) -> Vector:
    """Returns the chance that each pixel is the object's, by how common its colour is at the sides."""
    inside, outside = (
        (colours @ _pool(colours, where, _NEARBY_ROWS)[..., None])[..., 0] for where in (_CENTRE**2, _SIDES)
    )
    return np.asarray(inside / (inside + outside))


def _shorten(vector: Vector, length: int) -> Vector:
    """Returns a vector of unit length with at most this many numbers, and nearly the same dot products."""
    return unit(vector if len(vector) <= length else vector @ _projection(len(vector), length))


@functools.cache
def _projection(inputs: int, outputs: int) -> Vector:
    """Returns a random projection with orthonormal columns, which is the same on every machine."""
    # A hash, since NumPy does not promise that a seed gives the same numbers in its next release.
    noise = np.frombuffer(hashlib.shake_128(_COLOUR_SPACE.encode()).digest(inputs * outputs), np.uint8)
    columns, triangle = np.linalg.qr(noise.reshape(inputs, outputs) - 127.5)
    return np.asarray(columns * np.sign(triangle.diagonal()), np.float32)
