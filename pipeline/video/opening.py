"""Opens the video stream of a file, a device or a camera."""

import io
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from tracklane.engines.manifest import MAX_PIXELS
from tracklane.pipeline.domain.sources import Kind, kind_of
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.folders import STILL_SUFFIXES
from tracklane.pipeline.video.frames import PIXEL_LIMIT, codec_options
from tracklane.pipeline.video.network import diagnosis, hls, timeouts, tls
from tracklane.pipeline.video.network.address import Address
from tracklane.pipeline.video.network.srt import SrtStream

# Tags that are not UTF-8 are common. PyAV 19 accepts them by itself, and lacks this argument.
_LENIENT_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
_QUICK_PROBE = {"fpsprobesize": "0", "analyzeduration": "500000"}
_PROTOCOL_OPTIONS = {
    Kind.RTSP: {
        "rtsp_flags": "prefer_tcp",
        "buffer_size": str(2**22),  # Over UDP, a keyframe's packets come faster than a busy machine reads.
        "allowed_media_types": "video",
        # The camera names its codec. Probing the stream as well would hold up the first frame for seconds.
        "fpsprobesize": "0",
        "probesize": "32",
        "analyzeduration": "1",
    },
    Kind.RTMP: _QUICK_PROBE,
    Kind.SRT: _QUICK_PROBE,
    # A snapshot's URL is no pattern of file names, though a password's %40d looks like one.
    Kind.HTTP: {"fpsprobesize": "0", "pattern_type": "none"},
}
warnings.filterwarnings("ignore", "The demuxer did not use these options: {'pattern_type': 'none'}")
_MAX_SNAPSHOT_BYTES = 100 * 10**6
_RAW_OPTIONS = {"raw_packet_size": str(2**16)}
_TOO_LARGE = f"more than {MAX_PIXELS // 10**6} million pixels"


@contextmanager
def open_video(
    location: str,
    threads: int = 1,
    *,
    playlist: bytes | None = None,
    read_timeout: bool = True,
    slow_handshake: bool = False,
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Opens a source, and yields its container and its first video stream, ready to decode.

    FFmpeg's errors, also those raised in the block, become `VideoError`.

    Args:
        location: A URL with its variables filled in, a device or a file.
        threads: How many threads decode.
        playlist: A script in FFmpeg's concat format, which is read in place of `location`.
        read_timeout: Whether PyAV times out each read of RTSP. That is costly, since it takes the GIL at
            every read and RTSP reads a byte at a time. Without it, a stream times out only when nothing at
            all arrives, and not when everything but the video does.
        slow_handshake: Whether to wait `HANDSHAKE_SECONDS` for a camera, and not just `SILENCE_SECONDS`.
    """
    kind = kind_of(location)
    try:
        with ExitStack() as stack:
            if playlist is not None:
                container = _open(io.BytesIO(playlist), {"safe": "0"}, format="concat")
            elif kind.on_network:
                seconds = timeouts.HANDSHAKE_SECONDS if slow_handshake else timeouts.SILENCE_SECONDS
                container = _open_camera(Address.of(location), seconds, stack, read_timeout=read_timeout)
            elif kind is Kind.DEVICE:
                device = f"/dev/video{location}" if location.isdigit() else location
                container = _open(device, {}, format="v4l2", timeout=timeouts.SILENCE_SECONDS)
            elif Path(location).suffix.lower() in STILL_SUFFIXES:
                raise VideoError("it is a still picture; use `tracklane detect`")
            else:
                container = _open(location, {})
            stack.enter_context(container)
            yield container, _video_stream(container, threads, is_file=kind is Kind.PATH and playlist is None)
    except av.InvalidDataError:
        cut_off = ", or it was cut off before its index was written" if kind is Kind.PATH else ""
        raise VideoError(f"it is not video{cut_off}") from None
    except av.FFmpegError as error:
        raise read_failure(error) from None


def fetch_snapshot(location: str) -> bytes:
    """Downloads the encoded picture at an HTTP URL. It is read raw, since cameras often state no length."""
    picture = bytearray()
    with ExitStack() as stack:
        address = Address.of(location)
        reply = _open_camera(address, timeouts.SILENCE_SECONDS, stack, read_timeout=True, raw=True)
        # Without a length FFmpeg takes the end for a fault. A picture that was cut off fails to decode.
        with reply, suppress(av.FFmpegError):
            for packet in reply.demux():
                picture += bytes(packet)
                if len(picture) > _MAX_SNAPSHOT_BYTES:
                    raise VideoError(f"its picture is larger than {_MAX_SNAPSHOT_BYTES // 10**6} MB")
    if not picture:
        raise VideoError("it gave an empty picture")
    return bytes(picture)


def read_failure(error: av.FFmpegError) -> VideoError:
    """Translates an error that FFmpeg raised while reading an open source."""
    if isinstance(error, av.ExitError | TimeoutError):
        return VideoError(timeouts.no_answer(timeouts.SILENCE_SECONDS))
    return VideoError(error.strerror)


def is_snapshot(container: InputContainer) -> bool:
    """Returns whether the source is in a still picture's format, as a camera's snapshot URL is."""
    return container.format.name == "image2" or container.format.name.endswith("_pipe")


def _open(source: Any, options: dict[str, str], **arguments: Any) -> InputContainer:
    container: InputContainer = av.open(
        source, "r", options=PIXEL_LIMIT, container_options=options, **_LENIENT_METADATA | arguments
    )
    return container


def _open_camera(
    address: Address, seconds: float, stack: ExitStack, *, read_timeout: bool, raw: bool = False
) -> InputContainer:
    """Opens a source on the network, waiting up to `seconds` for the handshake.

    Whatever must stay open as long as the container goes on the `stack`. A `raw` source is not demuxed.
    """
    options = _PROTOCOL_OPTIONS[address.kind]
    began = time.monotonic()
    try:
        if address.kind is Kind.SRT:
            return _open(stack.enter_context(SrtStream(address)), options, format="mpegts")
        if hls.is_secure_hls(address):
            fetcher = hls.HlsFetcher(address)
            return _open(fetcher.url, options | hls.OPTIONS, format="hls", io_open=fetcher)
        options = options | stack.enter_context(tls.ffmpeg_options(address))
        timeout: tuple[float, float] | None = seconds, timeouts.SILENCE_SECONDS
        if raw:
            return _open(address.url, options | _RAW_OPTIONS, format="data", timeout=timeout)
        if address.kind is Kind.RTSP and not read_timeout:
            options["timeout"] = str(int(seconds * 1e6))  # The socket's own, in microseconds.
            timeout = None
        try:
            return _open(address.url, options, timeout=timeout)
        except av.InvalidDataError:
            if address.kind is not Kind.RTSP or time.monotonic() - began >= seconds:
                raise
        # FFmpeg falls back to UDP only if a camera explicitly declines TCP. Some just answer with UDP.
        return _open(address.url, options | {"rtsp_transport": "udp"}, timeout=timeout)
    except (av.FFmpegError, OSError, UnicodeError) as error:
        if time.monotonic() - began >= seconds:  # FFmpeg may call that anything, even invalid data.
            raise VideoError(timeouts.no_answer(seconds)) from None
        raise diagnosis.explain(address, error) from None


def _video_stream(container: InputContainer, threads: int, is_file: bool) -> av.VideoStream:
    """Returns the first video stream that is no cover picture, with its codec set up for decoding."""
    cover = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover]
    # FFmpeg is willing to play a text file as a terminal recording.
    if not streams or container.format.name == "tty":
        raise VideoError("it holds no video")
    stream = streams[0]
    codec = stream.codec_context
    if codec is None:
        raise VideoError("its video codec is not supported")
    if codec.width * codec.height > MAX_PIXELS:
        raise VideoError(f"its pictures have {_TOO_LARGE}")
    if is_file and not codec.width and codec.name == "mjpeg":
        raise VideoError(f"its pictures are broken, or have {_TOO_LARGE}")
    codec.options = codec_options(codec.name)
    codec.thread_count = threads
    codec.thread_type = "AUTO"
    return stream
