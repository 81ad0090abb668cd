"""Decodes the frames of segments: all of them, or only as many as it takes to reach chosen ones."""

import bisect
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import av
import cv2
import numpy as np

from tracklane.engines.detector import Pixels
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.packets import SAME_FRAME_SECONDS, Segment, cut
from tracklane.pipeline.video.frames import DecodedPicture, Frame, create_codec


def to_jpeg(image: Pixels) -> bytes:
    """Encodes a BGR picture as a snapshot."""
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def shrunk_jpeg(jpeg: bytes, width: int) -> bytes:
    """Returns a small copy of a snapshot. Raises `OSError` if that is not a picture."""
    data = np.frombuffer(jpeg, np.uint8)
    if (image := cv2.imdecode(data, cv2.IMREAD_REDUCED_COLOR_2) if jpeg else None) is None:
        raise OSError
    size = width, max(1, round(width * image.shape[0] / image.shape[1]))
    return to_jpeg(np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8))


def frames_of(segment: Segment, aspect: float | None) -> Iterator[Frame]:
    """Yields a segment's frames in the order of showing. `aspect` is the camera's setting."""
    header, packets = segment
    codec = create_codec(header.codec, {"flags2": "-export_mvs"})
    codec.extradata = header.extradata or None
    if header.width:
        codec.width, codec.height = header.width, header.height
    if header.codec == "rawvideo":
        codec.pix_fmt = header.pixel_format
    times = [each.pts for each in packets]
    # AVI does not say when B-frames are shown, so its times go to the frames in the order that they come.
    in_order, in_turn = times == sorted(times), iter(times)
    for index in [*range(len(packets)), None]:
        packet = None
        if index is not None:
            packet = av.Packet(packets[index].data)
            packet.pts, packet.is_keyframe = index, packets[index].is_keyframe
        with contextlib.suppress(av.FFmpegError):  # A damaged packet costs only its own frame.
            for image in codec.decode(packet):
                pts = next(in_turn, times[-1]) if in_order and codec.has_b_frames else times[image.pts or 0]
                pixel_aspect = header.pixel_aspect if header.width else float(codec.sample_aspect_ratio or 1)
                stored = Size(image.height, image.width)
                picture = DecodedPicture(image, stored, header.quarter_turns, pts, pixel_aspect=pixel_aspect)
                yield Frame(picture, pts, first=False, reordered=False, stated_aspect=aspect)


def frames_at(segments: list[Segment], times: Iterable[float], aspect: float | None) -> Iterator[Frame]:
    """Yields the frames with these `pts`, as far as they can be decoded. No packet is decoded twice."""
    keyframes = sorted(each.pts for _, packets in segments for each in packets if each.is_keyframe)
    groups = defaultdict(list)
    for pts in sorted(times):
        groups[bisect.bisect(keyframes, pts + SAME_FRAME_SECONDS)].append(pts)
    for wanted in groups.values():
        # Frames in AVI may be shown later than their times say, so a few more packets are at hand.
        parts = cut(segments, wanted[0], wanted[-1] + 1)
        for frame in itertools.chain.from_iterable(frames_of(part, aspect) for part in parts):
            if any(abs(frame.pts - pts) <= SAME_FRAME_SECONDS for pts in wanted):
                yield frame
            if frame.pts >= wanted[-1] - SAME_FRAME_SECONDS:
                break
