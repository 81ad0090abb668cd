"""Decoded video frames, the software decoder that makes them, and readers of a stream's headers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import av
import numpy as np
from av.container import InputContainer
from av.rational import AVRational
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tracklane.engines.manifest import MAX_PIXELS, Size
from tracklane.pipeline.domain.status import FilePosition, Keyframe
from tracklane.pipeline.video.pixels import scale
from tracklane.pipeline.video.timestamps import BestEffortTimestamps

VideoPacket: TypeAlias = "av.Packet[av.VideoStream]"
"""A compressed frame. Quoted, because `Packet` is generic only in PyAV's type stubs."""

PIXEL_LIMIT = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 16)}
"""The codec option that refuses oversized pictures. It leaves room, since FFmpeg counts padding too."""
MAX_PIXEL_ASPECT = 4
"""A tag that makes a pixel more than this many times as wide as high, or as high as wide, is ignored."""


class DecodedPicture(NamedTuple):
    """One picture as it leaves a decoder, before it has a place on the camera's timeline."""

    image: av.VideoFrame
    """The pixels. Those from a GPU are already scaled down."""
    stored: Size
    """The size of the picture in the source, before any rotation or scaling."""
    quarter_turns: int
    """How often the stored picture must be turned anticlockwise to stand upright."""
    stamp: float | None
    """The timestamp that the stream states, in seconds. It may be missing, repeat or jump."""
    damaged: bool = False
    """Whether the picture failed to decode cleanly, or is predicted from one that did so."""
    pixel_aspect: float = 1.0
    """A stored pixel's width over its height, as the video's tag states it (the sample aspect ratio)."""
    ahead: float = 0.0
    """For a picture that was not decoded, how many seconds later the `image` that stands in for it is."""
    own_image: Callable[[], av.VideoFrame | None] | None = None
    """For such a picture, returns its own pixels if they were decoded too, which they are once one asks."""
    rough: bool = False
    """Whether a file's picture lacks HEVC's loop filters, which is plain to see at full size."""
    repeated: bool = False
    """Whether the picture was not decoded as its scene is still, so that its `image` is an earlier one's."""

    @property
    def skipped(self) -> bool:
        """Whether the picture was not decoded, so that its `image` is that of the next one that was."""
        return self.ahead > 0

    def display_size(self, aspect: float | None = None) -> Size:
        """Returns the size of the upright picture, with one side stretched so that its pixels are square.

        `aspect`, the upright picture's width over its height, overrides the tag.
        """
        height, width = self.stored.turned(self.quarter_turns)
        if aspect is not None:
            pixel_aspect = aspect * height / width
        else:
            pixel_aspect = 1 / self.pixel_aspect if self.quarter_turns % 2 else self.pixel_aspect
        if pixel_aspect >= 1:
            return Size(height, round(width * pixel_aspect))
        return Size(round(height / pixel_aspect), width)


def seconds_of(ticks: int | None, time_base: Fraction | AVRational | None) -> float | None:
    """Converts a timestamp to seconds. Returns None if it or its time base is unset.

    PyAV 18 gives an unset time base as None, and PyAV 19 as 0.
    """
    return ticks * time_base.numerator / time_base.denominator if ticks is not None and time_base else None


def _pixel_aspect(tag: Fraction | AVRational | None) -> float | None:
    """Returns a sample aspect ratio as a number, or None if it is unset or absurd."""
    return float(tag) if tag and 1 / MAX_PIXEL_ASPECT <= float(tag) <= MAX_PIXEL_ASPECT else None


def codec_options(name: str) -> dict[str, Any]:
    """Returns the options for the software decoder called `name`. They make it export motion vectors."""
    options = {"flags2": "+export_mvs", **PIXEL_LIMIT}
    if name == "mjpeg":  # Unless told to give up, this decoder passes a broken picture off as whole.
        options["err_detect"] = "explode"
    return options


def create_codec(name: str, extra_options: dict[str, str] | None = None) -> av.VideoCodecContext:
    """Returns a single-threaded software decoder that belongs to no stream."""
    codec = av.CodecContext.create(name, "r")
    assert isinstance(codec, av.VideoCodecContext)
    codec.options = {**codec_options(name), **(extra_options or {})}
    codec.thread_count = 1
    return codec


class SoftwareDecoder:
    """Decodes one video stream's packets on the CPU. The other decoders extend it."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._timestamps = BestEffortTimestamps()
        self.codec = stream.codec_context
        self._rough = self.codec.name == "hevc" and "skip_loop_filter" in self.codec.options
        self.held_back = False
        """Whether the last packet's picture was held back on purpose."""
        # The container's tag overrides the codec's. Where they agree we follow the codec, which may change.
        stated = _pixel_aspect(stream.sample_aspect_ratio)
        self._container_aspect = None if stated == _pixel_aspect(self.codec.sample_aspect_ratio) else stated

    def decode(self, packet: "VideoPacket | None") -> list[DecodedPicture]:
        """Returns the pictures that a packet completes. An empty packet, or None, drains the codec."""
        return [
            DecodedPicture(
                image,
                Size(image.height, image.width),
                round(image.rotation / 90) % 4,
                self._seconds(self._timestamps.choose(image)),
                pixel_aspect=self._container_aspect or _pixel_aspect(self.codec.sample_aspect_ratio) or 1.0,
                rough=self._rough,
            )
            for image in self.codec.decode(packet)
        ]

    def reset(self) -> None:
        """Discards the codec's state after packets were skipped. The next packet must be a keyframe."""
        self.codec.flush_buffers()

    def _seconds(self, ticks: int | None) -> float | None:
        return seconds_of(ticks, self._stream.time_base)


@dataclass(frozen=True)
class Frame:
    """One decoded picture of a camera or recording, with its time and its link to the frame before."""

    decoded: DecodedPicture
    pts: float
    """Seconds since the stream began. It always rises, across reconnects and consecutive files too."""
    first: bool
    """Whether the frame follows a break: the source was just opened, or frames were dropped."""
    reordered: bool
    """Whether motion vectors may refer to a frame other than the previous one, due to B-frames or skips."""
    arrived: float = 0.0
    """When a live source's packet arrived, in Unix seconds. 0 for a recording."""
    file_position: FilePosition | None = None
    """The file and timestamp of the frame, if files are looped as a live camera."""
    fingerprint: int = 0
    """A checksum of a live camera's packet, by which two decoders recognise the same frame."""
    keyframe: Keyframe | None = None
    """How to resume a recording at this frame. None unless decoding can start here."""
    stated_aspect: float | None = None
    """The camera's `aspect` setting, which overrides the video's own tag."""
    still: bool = False
    """Whether nothing has changed since the frame before. `image` may then be an earlier frame's."""
    later: "Frame | None" = None
    """The newest frame that is already at hand, if this is not the one. No break lies between the two."""

    @property
    def image(self) -> av.VideoFrame:
        return self.decoded.image

    @property
    def image_pts(self) -> float:
        """The time that `image` shows. It is later than `pts` if the frame was skipped."""
        return self.pts + self.decoded.ahead

    @property
    def quarter_turns(self) -> int:
        return self.decoded.quarter_turns

    @property
    def size(self) -> Size:
        """The size of the source's picture, turned upright, in its own pixels. Published boxes use these."""
        return self.decoded.stored.turned(self.quarter_turns)

    @property
    def display_size(self) -> Size:
        """The size of the upright picture in square pixels. Models and people are shown this shape."""
        return self.decoded.display_size(self.stated_aspect)

    def with_own_image(self) -> "Frame | None":
        """Returns the frame with its own pixels in `image`, or None if it was skipped and has none."""
        if not self.decoded.own_image:
            return self
        image = self.decoded.own_image()
        return image and replace(self, decoded=self.decoded._replace(image=image, ahead=0.0, own_image=None))

    def display_size_within(self, longer_side: int, min_side: int = 1) -> Size:
        """Returns `display_size`, scaled down if need be so that no side exceeds `longer_side`."""
        size = self.display_size
        scale = min(1.0, longer_side / max(size))
        return Size(*(max(min_side, round(side * scale)) for side in size))

    def scaled(self, scaler: VideoReformatter, size: Size, pixel_format: str) -> NDArray[np.uint8]:
        """Returns the upright picture at `size`, as `pixels.scale` does the stored one."""
        small = scale(scaler, self.image, size.turned(self.quarter_turns), pixel_format)
        return np.ascontiguousarray(self.upright(small), np.uint8)

    def upright(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Rotates an array whose first two axes are the stored picture's rows and columns."""
        return np.rot90(stored, self.quarter_turns) if self.quarter_turns else stored


def frame_rate(stream: av.VideoStream) -> float | None:
    """Returns the stream's nominal frames per second, if FFmpeg can tell."""
    rate = stream.guessed_rate or stream.average_rate
    return float(rate) if rate else None


def declared_seconds(container: InputContainer, stream: av.VideoStream) -> float | None:
    """Returns the stream's length according to the headers, or None if they state none."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    start = float((stream.start_time or 0) * (stream.time_base or 0))
    if tag := stream.metadata.get("DURATION"):  # Matroska: when this stream ends, as hours:minutes:seconds.
        return sum(float(part) * 60.0**n for n, part in enumerate(reversed(tag.split(":")))) - start
    return container.duration / av.time_base if container.duration else None
