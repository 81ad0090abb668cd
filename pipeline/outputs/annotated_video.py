"""Decodes a recording once more, now that its results are known, and draws them in."""

import contextlib
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import msgspec
from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Pixels
from tracklane.pipeline.domain.cameras import Camera, file_stem
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.domain.sources import expand
from tracklane.pipeline.outputs.drawing import Annotator
from tracklane.pipeline.outputs.result_files import set_aside
from tracklane.pipeline.outputs.snapshot_folder import SnapshotFolder
from tracklane.pipeline.video.folders import ANNOTATED
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.recording import Recording

_TICK = Fraction(1, 90_000)
_LONGEST_PAUSE = 10.0
"""Seconds. A longer one between a folder's files is cut to this."""
_THREADS = 2


def replay(
    camera: Camera, out: Path, video: bool, snapshots: SnapshotFolder | None, stop: threading.Event
) -> None:
    stem, events = file_stem(camera.name), defaultdict(list)
    for event in map(msgspec.json.Decoder(EventMessage).decode, _lines(out / f"{stem}.events.jsonl")):
        events[event.frame].append(event)
    painter, scaler, counts = (
        Annotator(camera.all_shapes),
        VideoReformatter(),
        Counter[tuple[str, str | None]](),
    )
    recording = Recording(expand(camera.source), _THREADS, fps=camera.options.fps)
    with _writing(out / f"{stem}{ANNOTATED}") if video else contextlib.nullcontext() as write:
        for frame, message in _paired(recording, out / f"{stem}.jsonl"):
            if stop.is_set():
                return
            its_events = events.pop(message.frame, [])
            counts.update((each.direction or each.type, each.name) for each in its_events)
            if not (write or its_events):
                continue
            image = frame.scaled(scaler, frame.size, "bgr24").copy()
            painter.paint(image, message, _captions(camera, counts))
            if write:
                write(image, message.pts)
            if snapshots and its_events:
                snapshots.save(image, its_events)


def _captions(camera: Camera, counts: Counter[tuple[str, str | None]]) -> dict[tuple[str, str], str]:
    shapes = camera.all_shapes
    lines = {("line", name): f": {counts['in', name]} in, {counts['out', name]} out" for name in shapes.lines}
    inside = {name: counts["zone_entered", name] - counts["zone_left", name] for name in shapes.zones}
    return lines | {("zone", name): f": {count} inside" for name, count in inside.items()}


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from file


def _paired(recording: Recording, results: Path) -> Iterator[tuple[Frame, FrameMessage]]:
    """By time, since `max_fps` leaves frames without results."""
    frames = iter(recording)
    for message in map(msgspec.json.Decoder(FrameMessage).decode, _lines(results)):
        if frame := next((each for each in frames if each.pts > message.pts - 1e-5), None):
            yield frame, message


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[Callable[[Pixels, float], None]]:
    """All frames get the first one's size, made even."""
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
            ticks += max(1, round(min(pts - last_pts, _LONGEST_PAUSE) / _TICK))
            frame, last_pts = av.VideoFrame.from_ndarray(image, "bgr24"), pts
            frame.pts, frame.time_base = ticks, _TICK
            container.mux(stream.encode(frame))

        yield write
        if ticks >= 0:
            container.mux(stream.encode())
