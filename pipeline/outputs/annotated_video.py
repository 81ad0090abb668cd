"""Decodes a recording a second time, once its results are known, and draws them on its frames."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Pixels
from tracklane.pipeline.domain.cameras import Camera, file_stem
from tracklane.pipeline.outputs.drawing import Annotator, CountCaptions
from tracklane.pipeline.outputs.json_lines import set_aside
from tracklane.pipeline.outputs.result_files import read_events, read_frames
from tracklane.pipeline.outputs.snapshot_folder import SnapshotFolder
from tracklane.pipeline.outputs.source_frames import with_source_frames
from tracklane.pipeline.video.folders import ANNOTATED_SUFFIX

_TICK = Fraction(1, 90_000)
_MAX_PAUSE_SECONDS = 10.0
"""A longer gap between two of a folder's files is cut to this."""


def annotate_recording(
    camera: Camera, out: Path, video: bool, snapshots: SnapshotFolder | None, stop: threading.Event
) -> None:
    """Draws a recording's results, read from the folder `out`, on its frames.

    With `video` it writes an annotated video to `out`, and with `snapshots` a picture for each event.
    """
    events_by_frame = defaultdict(list)
    for event in read_events(out, camera):
        events_by_frame[event.frame].append(event)
    annotator = Annotator(camera.all_shapes, camera.options.anchor)
    counts = CountCaptions(camera.all_shapes)
    scaler = VideoReformatter()
    messages = read_frames(out, camera)
    video_path = out / f"{file_stem(camera.name)}{ANNOTATED_SUFFIX}"
    with _writing(video_path) if video else contextlib.nullcontext() as write:
        for _, frame, message in with_source_frames(camera, messages):
            if stop.is_set():
                return
            events = events_by_frame.pop(message.frame, [])
            counts.add(events)
            if not (write or events):
                continue
            image = frame.scaled(scaler, frame.display_size, "bgr24").copy()
            annotator.paint(image, message, counts.captions())
            if write:
                write(image, message.pts)
            if snapshots and events:
                snapshots.save(image, events)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[Callable[[Pixels, float], None]]:
    """Opens an H.264 file, and gives a function that adds a BGR image at a time in seconds.

    All frames get the first one's size, made even.
    """
    set_aside(path)
    with av.open(path, "w", container_options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast"})
        codec = stream.codec_context
        stream.time_base = codec.time_base = _TICK
        codec.thread_type = "AUTO"
        ticks, last_pts = -1, 0.0

        def write(image: Pixels, pts: float) -> None:
            nonlocal ticks, last_pts
            if ticks < 0:
                codec.height, codec.width = (side + side % 2 for side in image.shape[:2])
            ticks += max(1, round(min(pts - last_pts, _MAX_PAUSE_SECONDS) / _TICK))
            last_pts = pts
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = ticks, _TICK
            container.mux(stream.encode(frame))

        yield write
        if ticks >= 0:
            container.mux(stream.encode())
