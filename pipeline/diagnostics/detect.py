"""The work of `tracklane detect`: what the pipeline finds in one picture, what it rejects, and why."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from msgspec import Struct

from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.crops import detect_views
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector, Pixels, read_picture, scale
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.analytics.filters import DetectionFilter, Reason
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.stage_messages import RequestId
from tracklane.pipeline.drift.guard import AuditSchedule, reported_classes
from tracklane.pipeline.outputs.stills import Finding, save_drawn
from tracklane.pipeline.stages.decoder.requests import RequestMaker, Route
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.seeking import frames_until, live_frames
from tracklane.pipeline.video.selection import select_frames

_LEAD_IN_SECONDS = 4.0
"""How much video is watched before the frame, since finding what moves or is far away takes several."""


class Inspection(Struct, kw_only=True, omit_defaults=True):
    """What `tracklane detect` prints about one picture."""

    image: str
    """The image or video that the picture is from."""
    pts: float | None = None
    """The frame's seconds into a video."""
    drawn: str
    width: int
    height: int
    objects: list[Finding]
    rejected: list[Finding] | None = None


class _Picture(NamedTuple):
    """An image or a frame, with its detections."""

    pixels: Pixels
    """RGB, in its true shape."""
    size: Size
    """Its size in the source's own pixels."""
    detections: Detections
    pts: float | None = None


class Inspector(ExitStack):
    """Detects objects in images and frames with one camera's model and settings. It is a context manager."""

    def __init__(
        self,
        bundle: Bundle,
        options: CameraOptions,
        shapes: Shapes,
        *,
        backend: str,
        device: int | None,
        with_rejected: bool,
    ) -> None:
        super().__init__()
        self._manifest, self._options, self._shapes = bundle.manifest, options, shapes
        self._route = Route(bundle, None, reported_classes(bundle.manifest, options))
        self._filter = DetectionFilter(options, shapes.ignore)
        self._with_rejected = with_rejected
        self._detector = None
        if not bundle.manifest.is_motion:
            runner = self.enter_context(closing(open_runner(bundle, backend, device)))
            self._detector = Detector(bundle.manifest, runner, blend=True)

    @property
    def description(self) -> str:
        """What does the detecting, for the user."""
        return self._detector.runner.description if self._detector else self._manifest.name

    def images(self, paths: Sequence[Path], drawn: Iterable[Path]) -> Iterator[Inspection | None]:
        """Inspects images, and saves their copies at `drawn`. Gives None for one that cannot be read."""
        if not (paths and (detector := self._detector)):
            return
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

        def inspect(path: Path, copy: Path) -> Inspection | None:
            try:
                pixels = read_picture(path)
            except (UserError, OSError):
                return None
            size = Size(*pixels.shape[:2])
            if aspect := self._options.aspect:
                pixels = scale(pixels, Size(size.height, max(1, round(size.height * aspect))))
            return self._report(str(path), _Picture(pixels, size, detector.detect_image(pixels)), copy)

        with ThreadPoolExecutor(detector.runner.lanes) as pool:
            yield from pool.map(inspect, paths, drawn)

    def video(self, camera: Camera, seconds: float, drawn: Path) -> Inspection:
        """Inspects the frame at `seconds` into a recording, or a live camera's present one."""
        if camera.live:
            frames = live_frames(camera, _LEAD_IN_SECONDS)
        else:
            frames = frames_until(camera, seconds, _LEAD_IN_SECONDS)
        try:
            frame, detections = self._detect_last(frames)
        except UserError as error:
            raise UserError(f"Cannot read {redact(camera.source)}: {error}.") from None
        pixels = frame.scaled(VideoReformatter(), frame.display_size, "rgb24")
        picture = _Picture(pixels, frame.size, detections, None if camera.live else round(frame.pts, 3))
        return self._report(redact(camera.source), picture, drawn)

    def _detect_last(self, frames: Iterable[Frame]) -> tuple[Frame, Detections]:
        """Plays some frames as a decoder would, and returns the last with its detections."""
        maker, moving = RequestMaker(AuditSchedule()), None
        for selected in select_frames(
            frames, CameraOptions(), None, lambda: self._route.crop_input, maker.deadline
        ):
            if selected.detect:
                moving = maker.find_moving(selected.frame, RequestId(0, selected.number), self._route)
        frame = selected.frame
        if self._detector:
            picture = maker.model_input(frame, self._manifest, selected.crops)
            return frame, detect_views(self._detector, [picture.views], picture.size)[0]
        if not selected.detect:
            moving = maker.find_moving(frame, RequestId(0, selected.number), self._route)
        assert moving, "the motion model answers every request"
        return frame, moving.detections

    def _report(self, source: str, picture: _Picture, drawn: Path) -> Inspection:
        """Sorts a picture's detections into objects and rejections, and saves it with them drawn."""
        findings = sorted(self._findings(picture), key=lambda each: -each.score)
        objects = [each for each in findings if not each.reason]
        rejected = [each for each in findings if each.reason] if self._with_rejected else None
        save_drawn(drawn, picture.pixels, picture.size, objects + (rejected or []), self._shapes)
        height, width = picture.size
        return Inspection(
            image=source,
            pts=picture.pts,
            drawn=str(drawn),
            width=width,
            height=height,
            objects=objects,
            rejected=rejected,
        )

    def _findings(self, picture: _Picture) -> Iterator[Finding]:
        detections, thresholds = picture.detections, self._manifest.thresholds
        boxes = (detections.boxes * np.tile(picture.size[::-1], 2)).round(1).tolist()
        for row, (reason, detail) in enumerate(
            self._filter.explain(detections, thresholds, self._route.classes)
        ):
            yield Finding(
                label=str(detections.labels[row]),
                score=round(float(detections.scores[row]), 3),
                box=boxes[row],
                reason="" if reason is Reason.NONE else reason.name.lower(),
                detail=detail,
            )
