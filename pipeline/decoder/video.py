"""Opening video, and the frames that come out of it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from engines.errors import UserError
from engines.manifest import Size
from pipeline.sources import Kind, kind_of

TIMEOUT_SECONDS = 5.0
STILL_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
EXPORT_VECTORS = {"flags2": "+export_mvs"}
_OPTIONS = {
    Kind.RTSP: {"rtsp_transport": "tcp", "allowed_media_types": "video", "fpsprobesize": "0"},
    Kind.HTTP: {"fpsprobesize": "0"},
    Kind.DEVICE: {},
    Kind.PATH: {},
}


class VideoError(UserError):
    """Why a source cannot be read. Unlike FFmpeg's errors it never quotes the source, or its password."""

    @classmethod
    def of(cls, error: av.FFmpegError) -> "VideoError":
        return cls.silence() if isinstance(error, av.ExitError) else cls(error.strerror)

    @classmethod
    def silence(cls) -> "VideoError":
        return cls(f"no answer within {TIMEOUT_SECONDS:g} s")


class Decoded(NamedTuple):
    image: av.VideoFrame
    """From a GPU, it is already scaled down."""
    stored: Size
    """Of the source's picture, before it is turned."""
    quarter_turns: int
    """How often the stored picture must be turned anticlockwise to stand upright."""
    stamp: float | None
    """Seconds, as the stream states them."""


class SoftwareDecoder:
    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self.codec = stream.codec_context

    def decode(self, packet: "av.Packet[av.VideoStream] | None") -> list[Decoded]:
        """An empty packet, or none, ends the stream."""
        return [
            Decoded(
                image,
                Size(image.height, image.width),
                round(image.rotation / 90) % 4,
                self._seconds(image.best_effort_timestamp),
            )
            for image in self.codec.decode(packet)
        ]

    def reset(self) -> None:
        """The next packet is a keyframe after a loss."""
        self.codec.flush_buffers()

    def _seconds(self, ticks: int | None) -> float | None:
        return (
            None if ticks is None or self._stream.time_base is None else float(ticks * self._stream.time_base)
        )


@dataclass(frozen=True)
class Frame:
    decoded: Decoded
    pts: float
    """Seconds into the stream. Always rising, across reconnects and consecutive files too."""
    first: bool
    """Nothing links this frame to the one before: the source was opened, or frames were dropped."""
    reordered: bool
    """The stream has B-frames."""
    arrived: float | None = None
    """Unix seconds, for a live source."""

    @property
    def image(self) -> av.VideoFrame:
        return self.decoded.image

    @property
    def quarter_turns(self) -> int:
        return self.decoded.quarter_turns

    @cached_property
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


class Timeline:
    """Turns timestamps that may be missing, repeated or running backwards into seconds that rise."""

    def __init__(self, last_pts: float | None = None) -> None:
        self._pts = last_pts
        self._stamp: float | None = None
        self._step = 1 / 25
        self._gap = 0.0

    def restart(self, rate: float | None, gap: float = 0.0) -> None:
        """The next stamps come from a newly opened stream, `gap` seconds after the last one ended."""
        self._stamp, self._gap = None, gap
        if rate and rate <= 1000:
            self._step = 1 / rate

    def advance(self, stamp: float | None) -> float:
        if stamp is not None and self._stamp is not None and stamp > self._stamp:
            step = stamp - self._stamp
        else:
            step = max(self._step, self._gap)
        if stamp is None and self._stamp is not None:
            stamp = self._stamp + step
        self._stamp, self._gap = stamp, 0.0
        self._pts = 0.0 if self._pts is None else self._pts + step
        return self._pts


@contextmanager
def open_video(location: str, threads: int = 1) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """`location` is an expanded URL, a device or a file. FFmpeg's errors leave as `VideoError`."""
    kind = kind_of(location)
    if kind is Kind.PATH and Path(location).suffix.lower() in STILL_SUFFIXES:
        raise VideoError("it is a still picture; use `tracklane detect`")
    if kind is Kind.DEVICE and location.isdigit():
        location = f"/dev/video{location}"
    began = time.monotonic()
    try:
        with av.open(
            location,
            format="v4l2" if kind is Kind.DEVICE else None,
            container_options=_OPTIONS[kind],
            timeout=None if kind is Kind.PATH else TIMEOUT_SECONDS,
            metadata_errors="replace",
        ) as container:
            cover = av.stream.Disposition.attached_pic
            streams = [stream for stream in container.streams.video if not stream.disposition & cover]
            # FFmpeg is willing to play a text file as a terminal recording.
            if not streams or container.format.name == "tty":
                raise VideoError("it holds no video")
            stream = streams[0]
            if stream.codec_context is None:
                raise VideoError("its video codec is not supported")
            stream.codec_context.options = dict(EXPORT_VECTORS)
            stream.codec_context.thread_count = threads
            stream.codec_context.thread_type = "AUTO"
            yield container, stream
    except av.InvalidDataError:
        if kind is Kind.RTSP and time.monotonic() - began >= TIMEOUT_SECONDS:
            raise VideoError.silence() from None  # FFmpeg calls an empty reply invalid.
        cut_off = ", or it was cut off before its index was written" if kind is Kind.PATH else ""
        raise VideoError(f"it is not video{cut_off}") from None
    except av.FFmpegError as error:
        raise VideoError.of(error) from None


def pixels_of(image: av.VideoFrame, index: int) -> NDArray[Any]:
    """One plane of a planar picture, without a copy."""
    plane, depth = image.planes[index], np.uint8 if image.format.components[0].bits <= 8 else np.uint16
    pixels: NDArray[Any] = np.frombuffer(plane, depth)  # type: ignore[call-overload]
    return pixels.reshape(plane.height, -1)[:, : plane.width]


def frame_rate(stream: av.VideoStream) -> float | None:
    rate = stream.guessed_rate or stream.average_rate
    return float(rate) if rate else None
