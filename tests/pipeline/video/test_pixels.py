"""Scaling from a picture's planes gives what FFmpeg's scaler does, and flow takes pictures of any shape."""

import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.motion import grid_for
from tracklane.pipeline.video.flow import OpticalFlow
from tracklane.pipeline.video.frames import DecodedPicture, Frame
from tracklane.pipeline.video.pixels import scale


def blotches(size, pixel_format="yuv420p"):
    colours = np.random.default_rng(0).integers(0, 256, (5, 8, 3), np.uint8)
    return av.VideoFrame.from_ndarray(cv2.resize(colours, size[::-1]), "rgb24").reformat(format=pixel_format)


@pytest.mark.parametrize(
    ("wanted_format", "colours"),
    [
        ("rgb24", (Colorspace.ITU709, ColorRange.MPEG)),
        ("rgb24", (Colorspace.ITU601, ColorRange.JPEG)),
        ("gray", (Colorspace.ITU601, ColorRange.MPEG)),
        ("gray", (Colorspace.ITU601, ColorRange.JPEG)),
    ],
)
@pytest.mark.parametrize(
    ("stored", "stored_format", "wanted"),
    [
        (Size(1080, 1920), "yuv420p", Size(234, 416)),
        (Size(1081, 1443), "yuv420p", Size(155, 207)),
        (Size(720, 1280), "yuv420p10le", Size(234, 416)),
        (Size(234, 418), "nv12", Size(234, 418)),
        (Size(233, 415), "nv12", Size(233, 415)),
    ],
)
def test_a_scaled_picture_is_ffmpegs(stored, stored_format, wanted, colours, wanted_format):
    image = blotches(stored, stored_format)
    image.colorspace, image.color_range = colours
    theirs = image.reformat(*wanted[::-1], wanted_format, interpolation="AREA").to_ndarray()
    ours = scale(VideoReformatter(), image, wanted, wanted_format)
    assert np.abs(ours.astype(int) - theirs).mean() < 2


@pytest.mark.parametrize("size", [Size(2, 2), Size(16, 32), Size(32, 16), Size(64, 16), Size(20, 4000)])
def test_flow_finds_no_motion_in_a_repeated_picture_of_any_shape(size):
    picture = DecodedPicture(blotches(size), size, 0, None)
    field = OpticalFlow().measure(Frame(picture, 0, True, True), Frame(picture, 0.1, False, True))
    assert field.cells.shape == (*grid_for(size)[0], 2) and not field.cells.any()
