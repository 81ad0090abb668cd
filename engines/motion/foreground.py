"""Sorts the pixels that differ from the background into objects, shadows, light and ghosts.

A ghost is the place that an object has left, which the background still shows it in. Light and ghosts are
told by their outlines: light has a soft one, and that of a ghost is in the background and not in the picture.
A shadow is told by its colour, which is the background's, only darker.
"""

from typing import NamedTuple

import cv2
import numpy as np

from tracklane.engines.motion.background import Comparison
from tracklane.engines.motion.grouping import MIN_OBJECT_PIXELS
from tracklane.engines.motion.images import (
    Levels,
    Mask,
    Regions,
    close,
    colour_edges,
    despeckle,
    dilate,
    edge_strength,
    erode,
)

_MARGIN = 8
"""The pixels around the changed ones that the filters here look at."""

_SETTLED_SECONDS = 0.2
"""A ghost that has been still for this long is judged apart from the object that is leaving it."""
_MIN_GHOST_OUTLINE = 0.35
"""The share of a ghost's outline that must be clearly stronger in the background than in the picture."""
_MIN_PROVEN_SECONDS = 1.0
"""Background that has been seen for less than this is taken for a ghost on less of its outline."""

_SOFT_EDGE = 0.5
"""The strongest edge that light or the inside of a shadow may have, as a multiple of the noise threshold."""
_MIN_OUTLINE = 0.7
"""The least mean strength of an object's outline, in the same unit."""
_MAX_LIGHT_TINT = 1.5
_MIN_FADING_OUTLINE = 0.2
"""The share of its outline along which a patch of light must fade into the background."""
_MIN_CORRELATION = 0.85

_DARKEST_SHADOW = 0.42
"""The least share of the background's brightness that a shadow with a sharp edge leaves."""
_TINT_SHARE = 0.05
"""How far a shadow's colour may stray, as a share of the background's brightness. The sky tints it blue."""
_MIN_SHADOW_PIXELS = 12
_MAX_SHADOW_SPREAD = 0.05
"""The greatest standard deviation, within a shadow, of the share of the brightness that it leaves."""
_SHADOW_RIM = 5
"""How many pixels a shadow may reach beyond its even middle."""

_MIN_SOLID_OUTLINE = 0.2
"""An object forms more than this share of the outline that it shares with its shadow."""
_MIN_TEXTURE = 5.0
"""Fainter texture than this, in grey levels, does not survive compression."""
_MAX_TEXTURE_LOST = 0.6


class Foreground(NamedTuple):
    """What the changed pixels of one picture are. Those of light are in none of the masks."""

    solid: Mask
    """The objects themselves."""
    covered: Mask
    """The objects and their shadows."""
    ghosts: Mask


class _Shading(NamedTuple):
    """A picture explained as its background under another light. Arrays are (height, width)."""

    ratio: Levels
    """The picture's brightness over the background's."""
    tint: Levels
    """The change of colour that the ratio does not explain, as a multiple of what a shadow may cause."""
    steps: Levels
    """How abruptly the ratio changes, in grey levels."""
    edges: Levels
    """The steps that the background's own edges cannot have caused, as multiples of the noise threshold."""
    near_edges: Levels
    """The strongest of those within a pixel."""
    texture: Levels
    """The strength of the background's edges."""

    @classmethod
    def of(cls, comparison: Comparison) -> "_Shading":
        old_grey, threshold = comparison.background_grey, comparison.threshold
        ratio = (comparison.grey + 1) / (old_grey + 1)
        tint = np.abs(comparison.picture[0] - ratio * comparison.background[0])
        for new, old in zip(comparison.picture[1:], comparison.background[1:], strict=True):
            np.maximum(tint, np.abs(new - ratio * old), out=tint)
        tint /= 0.4 * threshold + _TINT_SHARE * old_grey
        steps, texture = edge_strength(ratio) * old_grey, edge_strength(old_grey)
        edges = (steps - 0.5 * texture) / threshold
        return cls(ratio, tint, steps, edges, dilate(edges), texture)


def find_foreground(comparison: Comparison) -> Foreground:
    """Takes ghosts, light and shadows from the changed pixels, which leaves the objects."""
    left, top, width, height = cv2.boundingRect(comparison.changed.view(np.uint8))
    window = np.s_[
        ..., max(top - _MARGIN, 0) : top + height + _MARGIN, max(left - _MARGIN, 0) : left + width + _MARGIN
    ]
    masks = np.zeros((len(Foreground._fields), *comparison.changed.shape), bool)
    masks[window] = _sort_pixels(Comparison._make(np.ascontiguousarray(each[window]) for each in comparison))
    return Foreground(*masks)


def _sort_pixels(comparison: Comparison) -> Foreground:
    changed = close(comparison.changed)
    ghosts = _find_ghosts(comparison, changed)
    changed &= ~ghosts
    shading = _Shading.of(comparison)
    light = _find_light(shading, changed)
    sharp = despeckle(changed & ~light)
    sharp &= ~_find_relit(comparison, sharp)

    regions, outline = Regions(sharp), sharp & ~erode(sharp)
    # Noise leaves shreds of light. They have no more of an outline or a colour than it has.
    has_outline = regions.mean(shading.near_edges, outline) > _MIN_OUTLINE
    sharp = regions.mask(has_outline | (regions.mean(shading.tint) > _MAX_LIGHT_TINT))

    shadows = _find_shadows(shading, sharp)
    solid = despeckle(sharp & ~shadows)
    if shadows.any():
        solid |= regions.mask(_are_grey_objects(regions, shading, sharp, solid))
    solid = close(solid)
    return Foreground(solid, sharp | solid, ghosts)


def _find_ghosts(comparison: Comparison, changed: Mask) -> Mask:
    """Returns the regions whose outlines are edges of the background, and hardly any of the picture."""
    new, old = (dilate(colour_edges(each)) for each in (comparison.picture, comparison.background))
    outline = changed & ~erode(changed)
    lost_edge, new_edge = outline & (old // 2 > new), outline & (new // 2 > old)
    ghosts = np.zeros_like(changed)
    if not lost_edge.any():
        return ghosts
    for candidates in despeckle(changed & (comparison.still_seconds >= _SETTLED_SECONDS)), changed:
        regions = Regions(candidates & ~ghosts)
        lost = regions.total(lost_edge)
        is_ghost = lost > _MIN_GHOST_OUTLINE * regions.total(candidates & ~erode(candidates))
        is_ghost |= regions.mean(comparison.proven_seconds) < _MIN_PROVEN_SECONDS
        ghosts |= regions.mask(is_ghost & (lost > 4 * regions.total(new_edge) + 0.3 * np.sqrt(regions.areas)))
    return ghosts | (dilate(ghosts, 2) & ~changed)


def _find_light(shading: _Shading, changed: Mask) -> Mask:
    """Returns the changes that fade into the background without an edge: clouds, glow and soft shadows."""
    smooth = changed & (shading.near_edges < _SOFT_EDGE) & (shading.tint < _MAX_LIGHT_TINT)
    regions = Regions(smooth, connectivity=4)
    outline = 4 * np.sqrt(regions.areas)  # Its true outline would include that of every hole.
    return regions.mask(regions.total(dilate(~changed)) > _MIN_FADING_OUTLINE * outline)


def _find_relit(comparison: Comparison, changed: Mask) -> Mask:
    """Returns the regions that show the background's own pattern, with another contrast.

    A camera's response is not linear, so a change of exposure leaves such regions on the road's markings.
    """
    regions = Regions(dilate(changed, 2))
    new, old = comparison.grey, comparison.background_grey
    new_mean, old_mean = regions.mean(new), regions.mean(old)
    covariance = regions.mean(new * old) - new_mean * old_mean
    variances = (regions.mean(new * new) - new_mean**2) * (regions.mean(old * old) - old_mean**2)
    return regions.mask((covariance > 0) & (covariance**2 > _MIN_CORRELATION**2 * (variances + 1)))


def _find_shadows(shading: _Shading, sharp: Mask) -> Mask:
    """Returns the shadows that have an edge: patches that are evenly darker, with the background's colour.

    Grey clothes have that colour too, but are seldom as even, so only the patches and their rims are taken.
    """
    shade = sharp & (shading.tint < 1) & (shading.ratio > _DARKEST_SHADOW) & (shading.ratio < 1)
    even = erode(shade & (shading.edges < _SOFT_EDGE))
    if np.count_nonzero(even) < _MIN_SHADOW_PIXELS:
        return np.zeros_like(shade)
    patches = Regions(even)
    variance = patches.mean(shading.ratio**2) - patches.mean(shading.ratio) ** 2
    is_shadow = (patches.areas >= _MIN_SHADOW_PIXELS) & (variance < _MAX_SHADOW_SPREAD**2)
    return shade & dilate(patches.mask(is_shadow), _SHADOW_RIM)


def _are_grey_objects(regions: Regions, shading: _Shading, sharp: Mask, solid: Mask) -> Mask:
    """Returns for each region whether it has a shadow's colour, but no object that could cast it."""
    outline, inside = sharp & ~erode(sharp), erode(sharp, 3)
    is_alone = regions.mean(dilate(solid, 2), outline) < _MIN_SOLID_OUTLINE
    is_alone |= regions.total(solid) < MIN_OBJECT_PIXELS
    has_outline = regions.mean(shading.edges, outline) > 1.5 * _SOFT_EDGE
    # The background's texture shows through a shadow, which keeps the ratio smooth. An object hides it.
    texture = regions.mean(shading.texture, inside)
    texture_lost = regions.mean(shading.steps / shading.ratio, inside)
    is_clear = (texture > _MIN_TEXTURE) & (texture_lost < _MAX_TEXTURE_LOST * texture)
    return is_alone & has_outline & ~is_clear
