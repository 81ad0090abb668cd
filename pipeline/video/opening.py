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
from tracklane.pipeline.video import diagnosis, hls, network, tls
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.folders import STILL_SUFFIXES
from tracklane.pipeline.video.frames import PIXEL_LIMIT, codec_options
from tracklane.pipeline.video.network import Address
from tracklane.pipeline.video.srt import SrtStream

# Tags that are not UTF-8 are common. PyAV 19 takes them by itself, and no longer has the argument.
_ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
_QUICK_PROBE = {"fpsprobesize": "0", "analyzeduration": "500000"}
_OPTIONS = {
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
_RAW = {"raw_packet_size": str(2**16)}
_TOO_LARGE = f"more than {MAX_PIXELS // 10**6} million pixels"


@contextmanager
def open_video(
    location: str,
    threads: int = 1,
    *,
    playlist: bytes | None = None,
    watched: bool = True,
    patient: bool = False,
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """`location` is an expanded URL, a device or a file. FFmpeg's errors leave as `VideoError`.

    A `playlist` of still frames is read in its place. A `patient` caller waits for a slow camera's handshake.

    PyAV's watch over a stream's timeout takes Python's lock at every read, and RTSP reads a byte at a time.
    Unless `watched`, RTSP times out only when nothing at all comes, not when all but the video does.
    """
    kind = kind_of(location)
    try:
        with ExitStack() as stack:
            if playlist is not None:
                container = _open(io.BytesIO(playlist), {"safe": "0"}, format="concat")
            elif kind.on_network:
                seconds = network.HANDSHAKE_SECONDS if patient else network.TIMEOUT_SECONDS
                container = _open_camera(Address.of(location), seconds, watched, stack)
            elif kind is Kind.DEVICE:
                device = f"/dev/video{location}" if location.isdigit() else location
                container = _open(device, {}, format="v4l2", timeout=network.TIMEOUT_SECONDS)
            elif Path(location).suffix.lower() in STILL_SUFFIXES:
                raise VideoError("it is a still picture; use `tracklane detect`")
            else:
                container = _open(location, {})
            stack.enter_context(container)
            yield container, _video_stream(container, threads, kind is Kind.PATH and playlist is None)
    except av.InvalidDataError:
        cut_off = ", or it was cut off before its index was written" if kind is Kind.PATH else ""
        raise VideoError(f"it is not video{cut_off}") from None
    except av.FFmpegError as error:
        raise read_failure(error) from None


def fetch_snapshot(location: str) -> bytes:
    """The picture that an HTTP URL gives. Its bytes are taken raw, since cameras often state no length."""
    picture = bytearray()
    with ExitStack() as stack:
        reply = _open_camera(Address.of(location), network.TIMEOUT_SECONDS, True, stack, raw=True)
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
    """For an error in reading what was opened."""
    if isinstance(error, av.ExitError | TimeoutError):
        return VideoError(diagnosis.no_answer(network.TIMEOUT_SECONDS))
    return VideoError(error.strerror)


def is_snapshot(container: InputContainer) -> bool:
    """Whether it is in the format of a still picture, as a camera's snapshot URL gives."""
    return container.format.name == "image2" or container.format.name.endswith("_pipe")


def _open(source: Any, options: dict[str, str], **arguments: Any) -> InputContainer:
    container: InputContainer = av.open(
        source, "r", options=PIXEL_LIMIT, container_options=options, **_ANY_METADATA | arguments
    )
    return container


def _open_camera(
    address: Address, seconds: float, watched: bool, stack: ExitStack, raw: bool = False
) -> InputContainer:
    """Waits `seconds` for the handshake. What must last as long as the container goes on the `stack`."""
    options, began = _OPTIONS[address.kind], time.monotonic()
    try:
        if address.kind is Kind.SRT:
            return _open(stack.enter_context(SrtStream(address)), options, format="mpegts")
        if hls.is_secure_hls(address):
            fetcher = hls.HlsFetcher(address)
            return _open(fetcher.url, options | hls.OPTIONS, format="hls", io_open=fetcher)
        options = options | stack.enter_context(tls.ffmpeg_options(address))
        timeout: tuple[float, float] | None = seconds, network.TIMEOUT_SECONDS
        if raw:
            return _open(address.url, options | _RAW, format="data", timeout=timeout)
        if address.kind is Kind.RTSP and not watched:
            options["timeout"], timeout = str(int(seconds * 1e6)), None
        try:
            return _open(address.url, options, timeout=timeout)
        except av.InvalidDataError:
            if address.kind is not Kind.RTSP or time.monotonic() - began >= seconds:
                raise
        # FFmpeg goes on to UDP only if a camera declines TCP in so many words. Some just answer with UDP.
        return _open(address.url, options | {"rtsp_transport": "udp"}, timeout=timeout)
    except (av.FFmpegError, OSError, UnicodeError) as error:
        if time.monotonic() - began >= seconds:  # FFmpeg may call that anything, even invalid data.
            raise VideoError(diagnosis.no_answer(seconds)) from None
        raise diagnosis.explain(address, error) from None


def _video_stream(container: InputContainer, threads: int, is_file: bool) -> av.VideoStream:
    cover = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover]
    # FFmpeg is willing to play a text file as a terminal recording.
    if not streams or container.format.name == "tty":
        raise VideoError("it holds no video")
    codec = streams[0].codec_context
    if codec is None:
        raise VideoError("its video codec is not supported")
    if codec.width * codec.height > MAX_PIXELS:
        raise VideoError(f"its pictures have {_TOO_LARGE}")
    if is_file and not codec.width and codec.name == "mjpeg":
        raise VideoError(f"its pictures are broken, or have {_TOO_LARGE}")
    codec.options = codec_options(codec.name)
    codec.thread_count = threads
    codec.thread_type = "AUTO"
    return streams[0]
