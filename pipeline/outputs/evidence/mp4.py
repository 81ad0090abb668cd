"""Writes segments as an MP4 file for browsers: by copying their packets, or by encoding them again."""

import io
import itertools
from fractions import Fraction
from pathlib import Path

import av

from tracklane.pipeline.domain.packets import Segment, TimedPacket
from tracklane.pipeline.outputs.evidence.blur import Blur
from tracklane.pipeline.outputs.evidence.pictures import frames_of
from tracklane.pipeline.outputs.video_file import FrameCopier, VideoFile
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.nal import states_all_parameters

_TAGS = {"h264": "avc1", "hevc": "hvc1"}
"""The codecs that are copied. Safari plays HEVC only under this tag, which is not FFmpeg's default."""
_TICK = Fraction(1, 90_000)
_UNDECODABLE = "its video cannot be decoded"


def write_clip(path: Path, segments: list[Segment], aspect: float | None, blur: Blur | None) -> None:
    """Copies the packets, unless they are to be blurred, are of another codec, or differ in their headers."""
    header = segments[0].header
    if not blur and header.codec in _TAGS and all(each.header == header for each in segments):
        if not (first := next(frames_of(segments[0], aspect), None)):
            raise VideoError(_UNDECODABLE)
        _copy(path, Segment(header, [packet for each in segments for packet in each.packets]), first)
    else:
        _encode(path, segments, aspect, blur)


def _encode(path: Path, segments: list[Segment], aspect: float | None, blur: Blur | None) -> None:
    copier, began = FrameCopier(), None
    with VideoFile(path) as file:
        for frame in itertools.chain.from_iterable(frames_of(each, aspect) for each in segments):
            picture = copier.copy(frame)
            if blur:
                blur.hide_planes(picture, frame.pts)
            began = frame.pts if began is None else began
            file.write(picture, frame.pts - began)
    if began is None:
        raise VideoError(_UNDECODABLE)


def _copy(path: Path, video: Segment, first: Frame) -> None:
    header, packets = video
    # PyAV sets up a stream for copying only from another stream, and an empty one will do.
    with (
        av.open(io.BytesIO(), "r", format=header.codec) as template,
        av.open(path, "w", format="mp4", container_options={"movflags": "+faststart"}) as container,
    ):
        stream = container.add_stream_from_template(template.streams.video[0], opaque=True)
        codec = stream.codec_context
        # Without extradata the muxer takes the keyframe's own parameters, which cameras get right more often.
        if not states_all_parameters(header.codec, header.extradata, packets[0].data):
            codec.extradata = header.extradata or None
        codec.height, codec.width = stored = first.decoded.stored
        codec.codec_tag, stream.time_base = _TAGS[header.codec], _TICK
        shown = first.display_size.turned(header.quarter_turns)
        if shown != stored:
            stretch = Fraction(shown.width * stored.height, shown.height * stored.width)
            codec.sample_aspect_ratio = stretch.limit_denominator(1000)
        if header.quarter_turns:
            stream.set_display_rotation(90 * header.quarter_turns)
        for timed, (pts, dts, duration) in zip(packets, _ticks(packets), strict=True):
            packet = av.Packet(timed.data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, _TICK, timed.is_keyframe
            packet.pts, packet.dts, packet.duration = pts, dts, duration
            container.mux(packet)


def _ticks(packets: list[TimedPacket]) -> list[tuple[int, int, int]]:
    """Returns each packet's times of showing and of decoding, and its duration, as MP4 wants them."""
    order = sorted(range(len(packets)), key=lambda index: packets[index].pts)
    shown, rising = [0] * len(packets), [-1]
    for index in order:
        shown[index] = max(rising[-1] + 1, round((packets[index].pts - packets[order[0]].pts) / _TICK))
        rising.append(shown[index])
    del rising[0]
    # With B-frames, decoding runs as many frames ahead as the latest packet needs.
    ahead = max(index - place for place, index in enumerate(order))
    step = rising[-1] - rising[-2] if len(rising) > 1 else round(1 / _TICK)
    decoded = [*range(-ahead * step, 0, step), *rising, rising[-1] + step]
    return [(pts, decoded[index], decoded[index + 1] - decoded[index]) for index, pts in enumerate(shown)]
