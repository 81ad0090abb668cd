"""Decodes a recording a second time, once its results are known, and draws them on its frames."""

import threading
from collections import defaultdict
from pathlib import Path

from tracklane.pipeline.domain.cameras import Camera, file_stem
from tracklane.pipeline.outputs.canvas import YuvCanvas
from tracklane.pipeline.outputs.drawing import Annotator, CountCaptions
from tracklane.pipeline.outputs.evidence.blur import Blur
from tracklane.pipeline.outputs.json_lines import set_aside
from tracklane.pipeline.outputs.result_files import read_events, read_frames
from tracklane.pipeline.outputs.source_frames import with_source_frames
from tracklane.pipeline.outputs.video_file import FrameCopier, VideoFile
from tracklane.pipeline.video.folders import ANNOTATED_SUFFIX


def annotate_recording(camera: Camera, out: Path, blur: Blur | None, stop: threading.Event) -> None:
    """Draws a recording's results, read from the folder `out`, on its frames, and saves that video there."""
    events_by_frame = defaultdict(list)
    for event in read_events(out, camera):
        events_by_frame[event.frame].append(event)
    annotator = Annotator(camera.all_shapes, camera.options.anchor)
    counts = CountCaptions(camera.all_shapes)
    copier = FrameCopier()
    video_path = out / f"{file_stem(camera.name)}{ANNOTATED_SUFFIX}"
    set_aside(video_path)
    with VideoFile(video_path) as file:
        for _, frame, message in with_source_frames(camera, read_frames(out, camera)):
            if stop.is_set():
                return
            counts.add(events_by_frame.pop(message.frame, []))
            picture = copier.copy(frame)
            if blur:
                blur.hide_planes(picture, message.pts)
            annotator.paint(YuvCanvas(picture), message, counts.captions())
            file.write(picture, message.pts)
