"""Reads a decoded picture's pixels, as they are or scaled and converted to other colours.

FFmpeg's scaler takes any picture. For the usual kinds, halving their planes with OpenCV is several times as
fast, and leaves FFmpeg only a small picture's colours to convert.
"""

from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import DTypeLike, NDArray

from tracklane.engines.manifest import Size

_PLANAR_420 = {"yuv420p", "yuvj420p"}
_WITH_LUMA_PLANE = {*_PLANAR_420, "nv12", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p"}
_MIN_HALVED_PIXELS = 1280 * 720
"""A smaller picture costs FFmpeg little, and halving would blur the few pixels that its objects have."""
_MAX_LAST_STEP = 2.5
"""How many times a plane may shrink in its last, bilinear step. With less, the result is blurred."""
_BLACK, _WHITE = 16, 235
"""The range of luma in video that is not tagged as full-range."""


def scale(scaler: VideoReformatter, image: av.VideoFrame, size: Size, pixel_format: str) -> NDArray[Any]:
    """Returns a stored picture at `size`: (height, width, 3) for `rgb24`, or (height, width) for `gray`."""
    stored_format = image.format.name
    if pixel_format == "gray" and stored_format in _WITH_LUMA_PLANE:
        luma = _resize(pixels_of(image, 0), size)
        if image.color_range == ColorRange.JPEG or stored_format.startswith("yuvj"):
            return luma
        gain = 255 / (_WHITE - _BLACK)
        return cv2.addWeighted(luma, gain, luma, 0, -_BLACK * gain)
    is_large = image.width * image.height >= _MIN_HALVED_PIXELS
    if is_large and stored_format in _PLANAR_420 and _is_far_larger(Size(image.height, image.width), size):
        image = _resize_planes(image, size)
    elif stored_format == "nv12" and (image.height, image.width) == size:
        image = _to_planar(image)
    small = scaler.reformat(image, size.width, size.height, pixel_format, interpolation="AREA", threads=1)
    return small.to_ndarray()


def view_buffer(buffer: Any, dtype: DTypeLike) -> NDArray[Any]:
    """Returns one of PyAV's buffers as a flat array, without a copy. NumPy's annotations reject them."""
    return np.frombuffer(buffer, dtype)


def pixels_of(image: av.VideoFrame, index: int) -> NDArray[Any]:
    """Returns one plane of a planar picture without a copy: (height, width) of uint8, or uint16 if deeper."""
    plane = image.planes[index]
    depth = np.uint8 if image.format.components[0].bits <= 8 else np.uint16
    return view_buffer(plane, depth).reshape(plane.height, -1)[:, : plane.width]


def _resize_planes(image: av.VideoFrame, size: Size) -> av.VideoFrame:
    """Returns a planar picture at another size, in the same format and colour space."""
    small = _blank_like(image, size, image.format.name)
    for index in range(3):
        plane = pixels_of(small, index)
        plane[:] = _resize(pixels_of(image, index), Size(*plane.shape))
    return small


def _to_planar(image: av.VideoFrame) -> av.VideoFrame:
    """Returns a GPU's NV12 picture with a plane for each colour, which FFmpeg converts far faster."""
    planar, colours = _blank_like(image, Size(image.height, image.width), "yuv420p"), image.planes[1]
    pairs = view_buffer(colours, np.uint8).reshape(colours.height, -1, 2)[:, : colours.width]
    for index, plane in enumerate([pixels_of(image, 0), *cv2.split(pairs)]):
        pixels_of(planar, index)[:] = plane
    return planar


def _blank_like(image: av.VideoFrame, size: Size, pixel_format: str) -> av.VideoFrame:
    blank = av.VideoFrame(size.width, size.height, pixel_format)
    blank.colorspace, blank.color_range = image.colorspace, image.color_range
    return blank


def _resize(plane: NDArray[Any], size: Size) -> NDArray[Any]:
    """Returns a (height, width) plane at `size`. One that is far larger is first halved, against aliasing."""
    while _is_far_larger(Size(*plane.shape), size):
        plane = cv2.resize(plane, (plane.shape[1] // 2, plane.shape[0] // 2))
    return plane if plane.shape == size else cv2.resize(plane, (size.width, size.height))


def _is_far_larger(size: Size, wanted: Size) -> bool:
    return size.height > _MAX_LAST_STEP * wanted.height and size.width > _MAX_LAST_STEP * wanted.width
