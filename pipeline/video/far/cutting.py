"""Cuts crops out of a decoded frame, converting none of the rest of it."""

from dataclasses import replace
from fractions import Fraction

import av
import av.filter
from av.video.reformatter import VideoReformatter

from tracklane.engines.manifest import Box, InputSpec, Size
from tracklane.engines.views import Crop
from tracklane.pipeline.video.frames import Frame


def cut_crop(frame: Frame, box: Box, size: Size) -> Crop:
    """Returns a box of the upright picture, given in fractions, as large as fits into an input of `size`."""
    part = part_of(frame, box)
    _, content = InputSpec("letterbox", (size,)).place(part.display_size)
    return Crop(box, part.scaled(VideoReformatter(), content, "rgb24"))


def part_of(frame: Frame, box: Box) -> Frame:
    """Returns a frame that shows only a box of the upright picture, given in fractions."""
    left, top, right, bottom = box
    aspect = (right - left) * frame.display_size.width / ((bottom - top) * frame.display_size.height)
    for _ in range(frame.quarter_turns):
        left, top, right, bottom = 1 - bottom, left, 1 - top, right
    image = _cut(frame.image, (left, top, right, bottom))
    decoded = frame.decoded._replace(image=image, stored=Size(image.height, image.width))
    return replace(frame, decoded=decoded, stated_aspect=aspect, later=None)


def _cut(image: av.VideoFrame, box: Box) -> av.VideoFrame:
    """Returns a part of a stored picture, in whatever pixel format, without copying it."""
    left, top, right, bottom = (
        round(share * side) for share, side in zip(box, (image.width, image.height) * 2, strict=True)
    )
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add_buffer(width=image.width, height=image.height, format=image.format, time_base=Fraction(1)),
        graph.add("crop", f"{max(right - left, 1)}:{max(bottom - top, 1)}:{left}:{top}:exact=1"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(image)
    return graph.vpull()
