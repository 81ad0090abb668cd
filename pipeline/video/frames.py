"""Decoded frames, and what a video stream says of itself."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.rational import AVRational
from av.video.reformatter import VideoReformatter
from numpy.typing import DTypeLike, NDArray

from tracklane.engines.manifest import MAX_PIXELS, Size
from tracklane.pipeline.domain.status import Keyframe, Place
from tracklane.pipeline.video.timestamps import BestEffortTimestamps

PIXEL_LIMIT = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 16)}  # FFmpeg counts a picture's padding too.


class Decoded(NamedTuple):
    image: av.VideoFrame
    """From a GPU, it is already scaled down."""
    stored: Size
    """Of the source's picture, before it is turned."""
    quarter_turns: int
    """How often the stored picture must be turned anticlockwise to stand upright."""
    stamp: float | None
    """Seconds, as the stream states them."""
    damaged: bool = False
    """It did not decode cleanly, or is built on a picture that did not."""


def seconds_of(ticks: int | None, time_base: Fraction | AVRational | None) -> float | None:
    """None if either is unset. PyAV 18 gives an unset time base as None, and 19 as 0."""
    return float(ticks * time_base) if ticks is not None and time_base else None


def codec_options(name: str) -> dict[str, Any]:
    # Unless told to give up, the JPEG decoder passes a broken picture off as whole.
    return {"flags2": "+export_mvs", **PIXEL_LIMIT, **({"err_detect": "explode"} if name == "mjpeg" else {})}


class SoftwareDecoder:
    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._timestamps = BestEffortTimestamps()
        self.codec = stream.codec_context

    def decode(self, packet: "av.Packet[av.VideoStream] | None") -> list[Decoded]:
        """An empty packet, or none, ends the stream."""
        return [
            Decoded(
                image,
                Size(image.height, image.width),
                round(image.rotation / 90) % 4,
                self._seconds(self._timestamps.choose(image)),
            )
            for image in self.codec.decode(packet)
        ]

    def reset(self) -> None:
        """The next packet is a keyframe after a loss."""
        self.codec.flush_buffers()

    def _seconds(self, ticks: int | None) -> float | None:
        return seconds_of(ticks, self._stream.time_base)


@dataclass(frozen=True)
class Frame:
    decoded: Decoded
    pts: float
    """Seconds into the stream. Always rising, across reconnects and consecutive files too."""
    first: bool
    """Nothing links this frame to the one before: the source was opened, or frames were dropped."""
    reordered: bool
    """The codec's vectors need not point to the frame before: there are B-frames, or some were skipped."""
    arrived: float = 0.0
    """Unix seconds, for a live source."""
    place: Place | None = None
    """For a file that is played as a live camera."""
    fingerprint: int = 0
    """Of a live camera's packet. By it, two decoders know that they mean the same frame."""
    keyframe: Keyframe | None = None
    """Set where a recording's decoding could start."""

    @property
    def image(self) -> av.VideoFrame:
        return self.decoded.image

    @property
    def quarter_turns(self) -> int:
        return self.decoded.quarter_turns

    @property
    def size(self) -> Size:
        """Of the upright source picture."""
        return self.decoded.stored.turned(self.quarter_turns)

    def scaled(
        self, scaler: VideoReformatter, size: Size, pixel_format: str, rough: bool = False
    ) -> NDArray[np.uint8]:
        """The upright picture at `size`. Scaling and colour conversion are one pass.

        `rough` is twice as fast, but puts the right of the picture up to two of its pixels too far left.
        """
        height, width = size.turned(self.quarter_turns)
        method = "FAST_BILINEAR" if rough else "AREA"
        small = scaler.reformat(self.image, width, height, pixel_format, interpolation=method, threads=1)
        return np.ascontiguousarray(self.upright(small.to_ndarray()), np.uint8)

    def upright(self, stored: NDArray[Any]) -> NDArray[Any]:
        return np.rot90(stored, self.quarter_turns) if self.quarter_turns else stored


def view_buffer(buffer: Any, dtype: DTypeLike) -> NDArray[Any]:
    """Returns one of PyAV's buffers as a flat array, without a copy. NumPy's annotations reject them."""
    return np.frombuffer(buffer, dtype)


def pixels_of(image: av.VideoFrame, index: int) -> NDArray[Any]:
    """One plane of a planar picture, without a copy."""
    plane, depth = image.planes[index], np.uint8 if image.format.components[0].bits <= 8 else np.uint16
    return view_buffer(plane, depth).reshape(plane.height, -1)[:, : plane.width]


def frame_rate(stream: av.VideoStream) -> float | None:
    rate = stream.guessed_rate or stream.average_rate
    return float(rate) if rate else None


def declared_seconds(container: InputContainer, stream: av.VideoStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    start = float((stream.start_time or 0) * (stream.time_base or 0))
    if tag := stream.metadata.get("DURATION"):  # Matroska: when this stream ends, as hours:minutes:seconds.
        return sum(float(part) * 60.0**n for n, part in enumerate(reversed(tag.split(":")))) - start
    return container.duration / av.time_base if container.duration else None
