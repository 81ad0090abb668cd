"""Decodes a recording a second time, once its results are known, and draws them on its frames."""

import contextlib
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
from av.video.reformatter import VideoReformatter

from tracklane.pipeline.domain.cameras import Camera, file_stem
from tracklane.pipeline.outputs.canvas import YuvCanvas
from tracklane.pipeline.outputs.drawing import Annotator, CountCaptions
from tracklane.pipeline.outputs.json_lines import set_aside
from tracklane.pipeline.outputs.result_files import read_events, read_frames
from tracklane.pipeline.outputs.snapshot_folder import SnapshotFolder
from tracklane.pipeline.outputs.source_frames import with_source_frames
from tracklane.pipeline.outputs.video_file import FrameCopier, VideoFile
from tracklane.pipeline.video.folders import ANNOTATED_SUFFIX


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
    copier, scaler = FrameCopier(), VideoReformatter()
    video_path = out / f"{file_stem(camera.name)}{ANNOTATED_SUFFIX}"
    if video:
        set_aside(video_path)
    with VideoFile(video_path) if video else contextlib.nullcontext() as file:
        for _, frame, message in with_source_frames(camera, read_frames(out, camera)):
            if stop.is_set():
                return
            events = events_by_frame.pop(message.frame, [])
            counts.add(events)
            if not (file or events):
                continue
            picture = copier.copy(frame)
            annotator.paint(YuvCanvas(picture), message, counts.captions())
            if snapshots and events:
                height, width = frame.display_size
                image = scaler.reformat(picture, width, height, "bgr24", threads=1).to_ndarray()
                snapshots.save(np.asarray(image, np.uint8), events)
            if file:
                file.write(picture, message.pts)
