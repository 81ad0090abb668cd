"""Makes each kind of file: snapshots, the annotated pictures of `--snapshots`, and clips."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Pixels
from tracklane.pipeline.domain.cameras import Camera, file_stem
from tracklane.pipeline.domain.evidence import MAX_MERGED_SECONDS, ClipLength
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.packets import Segment
from tracklane.pipeline.outputs.canvas import BgrCanvas
from tracklane.pipeline.outputs.drawing import Annotator
from tracklane.pipeline.outputs.evidence.footage import Footage
from tracklane.pipeline.outputs.evidence.job_queue import JobQueue, Located, Request
from tracklane.pipeline.outputs.evidence.mp4 import write_clip
from tracklane.pipeline.outputs.evidence.paths import clip_path, snapshot_path
from tracklane.pipeline.outputs.evidence.pictures import frames_at, to_jpeg
from tracklane.pipeline.outputs.evidence.store import FileStore
from tracklane.pipeline.transport.connection import RedisClient

_SNAPSHOT_SPAN_SECONDS = 10.0
"""Snapshots within this time are made together, so that they share their decoding."""
_MAX_ERROR_SECONDS = 0.02
"""In a damaged file, a packet's time may differ this much from the one that its frame was given."""


class SnapshotQueue(JobQueue):
    """Makes a JPEG of each event's own frame, at full size."""

    def wants(self, event: EventMessage) -> bool:
        return bool(self._camera.options.evidence and self._camera.options.evidence.wants_snapshot(event))

    def path(self, event: EventMessage) -> Path:
        return snapshot_path(self._store.folder.parent, self._camera.name, event)

    def _next_group(self, is_ready: Callable[[Request], bool], is_final: bool) -> list[Request]:
        end = self.waiting[0].event.time + _SNAPSHOT_SPAN_SECONDS
        return list(itertools.takewhile(lambda each: each.event.time <= end and is_ready(each), self.waiting))

    def _make(self, footage: Footage, located: Located) -> None:
        times = [pts for _, pts in located]
        segments, scaler, blur = footage.read(min(times), max(times) + 1), VideoReformatter(), self._blur()
        requests = defaultdict(list)
        for request, pts in located:
            if (exact := _shown_at(segments, pts)) is not None:
                requests[exact].append(request)
        for frame in frames_at(segments, requests, self._camera.options.aspect):
            image = frame.scaled(scaler, frame.display_size, "bgr24")
            if blur:
                blur.hide(image, frame.pts)
            self._save(image, requests[frame.pts])

    def _save(self, image: Pixels, requests: Sequence[Request]) -> None:
        with self._writing(requests) as file:
            file.write_bytes(to_jpeg(image))


class AnnotatedQueue(SnapshotQueue):
    """Makes the pictures of `--snapshots`: one of every event, with its frame's results drawn in."""

    takes_main_source = False

    def wants(self, event: EventMessage) -> bool:
        return True

    def path(self, event: EventMessage) -> Path:
        return self._store.folder / f"{file_stem(self._camera.name)}.{event.event_id}.jpg"

    def _save(self, image: Pixels, requests: Sequence[Request]) -> None:
        if message := requests[0].message:
            Annotator(self._camera.all_shapes, self._camera.options.anchor).paint(BgrCanvas(image), message)
        for request in requests:  # Its limit is on the sum of the files' sizes, so they share no bytes.
            super()._save(image, [request])


class ClipQueue(JobQueue):
    """Makes an MP4 from before to after each event. Events whose clips would overlap share one."""

    kind = "clip"

    def __init__(self, client: RedisClient, camera: Camera, store: FileStore, length: ClipLength) -> None:
        super().__init__(client, camera, store)
        self._before, self._after = length.before, length.after

    def wants(self, event: EventMessage) -> bool:
        return bool(self._camera.options.evidence and self._camera.options.evidence.wants_clip(event))

    def path(self, event: EventMessage) -> Path:
        return clip_path(self._store.folder.parent, self._camera.name, event)

    def _next_group(self, is_ready: Callable[[Request], bool], is_final: bool) -> list[Request]:
        group = [self.waiting[0]]
        for earlier, later in itertools.pairwise(self.waiting):
            is_near = 0 <= later.event.time - earlier.event.time <= self._before + self._after
            if not is_near or later.event.time - group[0].event.time > MAX_MERGED_SECONDS:
                break
            group.append(later)
        # A recording's video is all there, so its clip waits instead for the events that may share it.
        may_grow = len(group) == len(self.waiting) and not (is_final or self._camera.live)
        return group if is_ready(group[-1]) and not may_grow else []

    def _make(self, footage: Footage, located: Located) -> None:
        times = [pts for _, pts in located]
        segments = footage.read(min(times) - self._before, max(times) + self._after)
        if requests := [each for each, pts in located if _shown_at(segments, pts) is not None]:
            with self._writing(requests) as file:
                write_clip(file, segments, self._camera.options.aspect, self._blur())


def _shown_at(segments: list[Segment], pts: float) -> float | None:
    """Returns the exact `pts` of the packet that is shown at a time, or None if there is none."""
    times = (packet.pts for each in segments for packet in each.packets)
    nearest = min(times, key=lambda each: abs(each - pts), default=math.inf)
    return nearest if abs(nearest - pts) <= _MAX_ERROR_SECONDS else None
