"""Opening video, and the frames that come out of it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from engines.errors import UserError
from engines.manifest import MAX_PIXELS, Size
from pipeline.cameras import Keyframe, Place
from pipeline.sources import Kind, kind_of

TIMEOUT_SECONDS = 5.0
STILL_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_PIXEL_LIMIT = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 16)}  # FFmpeg counts a picture's padding too.
_OPTIONS = {
    # The camera names its codec. Probing the stream as well would hold up the first frame for seconds.
    Kind.RTSP: {
        "rtsp_transport": "tcp",
        "allowed_media_types": "video",
        "fpsprobesize": "0",
        "probesize": "32",
        "analyzeduration": "1",
    },
    Kind.HTTP: {"fpsprobesize": "0"},
    Kind.DEVICE: {},
    Kind.PATH: {},
}


class VideoError(UserError):
    """Why a source cannot be read. Unlike FFmpeg's errors it never quotes the source, or its password."""

    @classmethod
    def of(cls, error: av.FFmpegError) -> "VideoError":
        if isinstance(error, av.HTTPUnauthorizedError):
            return PasswordRefused("the user name or password is refused (401 Unauthorized)")
        return cls.silence() if isinstance(error, av.ExitError | TimeoutError) else cls(error.strerror)

    @classmethod
    def silence(cls) -> "VideoError":
        return cls(f"no answer within {TIMEOUT_SECONDS:g} s")


class PasswordRefused(VideoError):
    pass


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


def codec_options(name: str) -> dict[str, str]:
    # Unless told to give up, the JPEG decoder passes a broken picture off as whole.
    return {"flags2": "+export_mvs", **_PIXEL_LIMIT, **({"err_detect": "explode"} if name == "mjpeg" else {})}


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


@contextmanager
def open_video(
    location: str, threads: int = 1, watched: bool = True
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """`location` is an expanded URL, a device or a file. FFmpeg's errors leave as `VideoError`.

    PyAV's watch over a stream's timeout takes Python's lock at every read, and RTSP reads a byte at a time.
    Unless `watched`, RTSP times out only when nothing at all comes, not when all but the video does.
    """
    kind = kind_of(location)
    if kind is Kind.PATH and Path(location).suffix.lower() in STILL_SUFFIXES:
        raise VideoError("it is a still picture; use `tracklane detect`")
    if kind is Kind.DEVICE and location.isdigit():
        location = f"/dev/video{location}"
    began = time.monotonic()
    socket_timeout = {"timeout": str(int(TIMEOUT_SECONDS * 1e6))} if kind is Kind.RTSP and not watched else {}
    try:
        with av.open(
            location,
            format="v4l2" if kind is Kind.DEVICE else None,
            options=_PIXEL_LIMIT,
            container_options=_OPTIONS[kind] | socket_timeout,
            timeout=None if kind is Kind.PATH or socket_timeout else TIMEOUT_SECONDS,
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
            if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
                raise VideoError(f"its pictures have more than {MAX_PIXELS // 10**6} million pixels")
            if kind is Kind.PATH and not stream.codec_context.width and stream.codec_context.name == "mjpeg":
                raise VideoError(
                    f"its pictures are broken, or have more than {MAX_PIXELS // 10**6} million pixels"
                )
            stream.codec_context.options = codec_options(stream.codec_context.name)
            stream.codec_context.thread_count = threads
            stream.codec_context.thread_type = "AUTO"
            yield container, stream
    except av.InvalidDataError:
        if kind is Kind.RTSP and time.monotonic() - began >= TIMEOUT_SECONDS:
            raise VideoError.silence() from None  # FFmpeg calls an empty reply invalid.
        if kind is Kind.RTSP:
            raise VideoError("it hung up, or does not speak RTSP") from None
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
