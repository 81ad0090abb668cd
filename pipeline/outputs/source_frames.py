"""Relates a recording's results to the frames of its source, of which `max_fps` may have skipped some."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from tracklane.engines.boxes import Floats
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import FrameMessage
from tracklane.pipeline.domain.sources import expand
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.recording import Recording

DECODE_THREADS = 2
SAME_FRAME_SECONDS = 1e-5
"""Messages round their times, so a frame's own may differ by up to this."""


def source_frames(camera: Camera) -> Iterator[Frame]:
    """Yields every frame of a camera's recording."""
    options = camera.options
    return iter(Recording(expand(camera.source), DECODE_THREADS, fps=options.fps, aspect=options.aspect))


def with_source_frames(
    camera: Camera, messages: Iterable[FrameMessage]
) -> Iterator[tuple[int, Frame, FrameMessage]]:
    """Decodes a recording again. Yields the index in the source, the frame and the message of each result."""
    frames = enumerate(source_frames(camera))
    for message in messages:
        for index, frame in frames:
            if frame.pts > message.pts - SAME_FRAME_SECONDS:
                yield index, frame, message
                break


def with_mot_numbers(camera: Camera, messages: Iterable[FrameMessage]) -> Iterator[tuple[int, FrameMessage]]:
    """Yields each message after the number of its frame as MOTChallenge counts: in the source, from 1."""
    if camera.options.max_fps:
        return ((index + 1, message) for index, _, message in with_source_frames(camera, messages))
    return ((message.frame + 1, message) for message in messages)


def mot_rows(numbered: Iterable[tuple[int, FrameMessage]]) -> Floats:
    """Returns the objects that have an ID, as (N, 7) frame, ID, left, top, width, height and score.

    IDs are renumbered from 1 in order of appearance, because TrackEval makes an array as long as the highest.
    """
    ids: dict[int, int] = {}
    cells = array("d")
    for number, message in numbered:
        for item in message.objects:
            if item.id is not None:
                left, top, right, bottom = item.box
                track = ids.setdefault(item.id, len(ids) + 1)
                cells.extend((number, track, left, top, right - left, bottom - top, item.score))
    return np.array(cells).reshape(-1, 7)
