"""Writes frames to an H.264 file that any player opens."""

from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from tracklane.engines.manifest import Size
from tracklane.pipeline.outputs.canvas import colour_matrix
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.pixels import pixels_of

X264_OPTIONS = {
    "preset": "ultrafast",
    "qp": "28",
    "x264-params": "cabac=1:deblock=1:8x8dct=1:partitions=i8x8:subme=1",
}
"""The fastest preset, with the few tools that save the most bits for their time.

A fixed quantiser spares the look at the frames ahead. The picture is as good as that of `veryfast` at its
default quality, in under a third of the time and about a quarter more space.
"""
_PIXEL_FORMAT = "yuv420p"
_TICK = Fraction(1, 90_000)
_MAX_PAUSE_SECONDS = 10.0
"""A longer gap between two of a folder's files is cut to this."""
_MATRIX_TAGS = {Colorspace.ITU709: {1}, Colorspace.ITU601: {2, 5, 6}}
"""FFmpeg's tags for the frames that already have a matrix. 2 is "unspecified"."""
_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


class FrameCopier:
    """Copies decoded frames into the form that the encoder takes: upright `yuv420p` of limited range.

    All copies get the first frame's colour matrix, and its display size, made even. Most video is in
    that form already, and is not converted.
    """

    def __init__(self) -> None:
        self._scaler = VideoReformatter()
        self._form: tuple[Size, Colorspace] | None = None

    def copy(self, frame: Frame) -> av.VideoFrame:
        """Returns a frame that may be drawn on. The decoder's own may not, since later ones refer to it."""
        image = frame.image
        if not self._form:
            self._form = Size(*(side + side % 2 for side in frame.display_size)), colour_matrix(image)
        size, matrix = self._form
        height, width = size.turned(frame.quarter_turns)
        if (
            (image.format.name, image.height, image.width) != (_PIXEL_FORMAT, height, width)
            or image.color_range == ColorRange.JPEG
            or image.colorspace not in _MATRIX_TAGS[matrix]
        ):
            image = self._scaler.reformat(
                image,
                width,
                height,
                _PIXEL_FORMAT,
                dst_colorspace=matrix,
                src_color_range=image.color_range,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
        copy = av.VideoFrame(size.width, size.height, _PIXEL_FORMAT)
        copy.colorspace, copy.color_range = image.colorspace, ColorRange.MPEG
        for index in range(3):
            if frame.quarter_turns:
                cv2.rotate(pixels_of(image, index), _ROTATIONS[frame.quarter_turns], pixels_of(copy, index))
            else:
                np.copyto(pixels_of(copy, index), pixels_of(image, index))
        return copy


class VideoFile:
    """An MP4 file that is being written. It is complete once its `with` block has ended without an error."""

    def __init__(self, path: Path) -> None:
        self._container = av.open(path, "w", format="mp4", container_options={"movflags": "+faststart"})
        self._stream = self._container.add_stream("libx264", options=X264_OPTIONS)
        self._stream.time_base = self._stream.codec_context.time_base = _TICK
        self._stream.codec_context.thread_type = "AUTO"
        self._ticks, self._last_pts = -1, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._container:
            if self._ticks >= 0 and not error_type:
                self._container.mux(self._stream.encode())

    def write(self, picture: av.VideoFrame, pts: float) -> None:
        """Adds a picture from a `FrameCopier`, at a time in seconds."""
        if self._ticks < 0:
            codec = self._stream.codec_context
            codec.height, codec.width = picture.height, picture.width
            codec.colorspace, codec.color_range = picture.colorspace, picture.color_range
        self._ticks += max(1, round(min(pts - self._last_pts, _MAX_PAUSE_SECONDS) / _TICK))
        self._last_pts = pts
        picture.pts, picture.time_base = self._ticks, _TICK
        self._container.mux(self._stream.encode(picture))
