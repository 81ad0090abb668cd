"""Works out what `blur` must hide, from the detections on both sides of each frame.

It takes the detector's own output down to its lowest score, so no filter of the tracks can uncover anything.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracklane.engines.boxes import Floats
from tracklane.engines.manifest import plain_label
from tracklane.pipeline.domain.evidence import BLUR_DETECTION_SECONDS, BlurSpan
from tracklane.pipeline.domain.motion import STILL
from tracklane.pipeline.domain.stage_messages import (
    FrameMeta,
    Frames,
    InboxEntry,
    InferenceResult,
    PackedMotion,
    RequestId,
)

MAX_UNSEEN_SECONDS = 1.0
"""With more motion than this between two detections, nothing is known about the frames between them."""
_PACKED_STILL = PackedMotion.pack(STILL)
_MARGIN, _LONE_MARGIN = 0.15, 0.6
"""How much a box grows on each side, as a share of its size. More if only one of two detections has it."""
_MAX_TRAVEL = 2.5
"""How far an object may go between two detections, in lengths of its box."""
_MAX_WAITING = 64


class _Moment(NamedTuple):
    frame: int
    pts: float
    moved: float
    """The seconds of video up to this frame in which the scene was not still."""


class BlurSpanMaker:
    """Turns one camera's inbox entries into `BlurSpan`s. A frame that is in none must be hidden whole."""

    def __init__(self, classes: tuple[str, ...], live: bool) -> None:
        self._classes, self._live = classes, live
        self._labels = set(map(plain_label, classes))
        self._results: dict[RequestId, InferenceResult] = {}
        self._requests: deque[tuple[RequestId, _Moment]] = deque(maxlen=_MAX_WAITING)
        self._newest = _Moment(-1, 0.0, 0.0)
        self._covered: _Moment | None = None
        """Where the last span ended."""
        self._detected: Floats = np.empty((0, 4))
        self._hidden: list[list[float]] = []

    def receive(self, entries: Sequence[InboxEntry]) -> list[BlurSpan]:
        """Takes the next entries, and returns the spans that they complete."""
        spans: list[BlurSpan] = []
        for _, message in entries:
            if isinstance(message, Frames):
                for frame in message.frames:
                    self._add(frame)
            elif isinstance(message, InferenceResult) and not message.audit:
                self._results[message.request_id] = message
            spans += self._answered()
        self._results = dict(list(self._results.items())[-_MAX_WAITING:])
        covered, newest = self._covered, self._newest
        is_due = covered and newest.pts - covered.pts >= BLUR_DETECTION_SECONDS
        if covered and is_due and newest.moved == covered.moved and not self._requests:
            spans.append(self._span(covered, newest))
        return spans

    def _add(self, frame: FrameMeta) -> None:
        last = self._newest
        if frame.number != last.frame + 1:  # Frames are missing, or a new decoder sends them again.
            self._requests.clear()
            self._covered = None
        moved = 0.0 if frame.packed_motion == _PACKED_STILL else frame.pts - last.pts
        self._newest = _Moment(frame.number, frame.pts, last.moved + moved)
        if frame.request_id:
            self._requests.append((frame.request_id, self._newest))

    def _answered(self) -> Iterator[BlurSpan]:
        """Yields a span for each request that is answered, in order. A live camera's may never be."""
        while self._requests:
            waiting = self._requests if self._live else [self._requests[0]]
            if not any(request_id in self._results for request_id, _ in waiting):
                return
            request_id, moment = self._requests.popleft()
            result = self._results.pop(request_id, None)
            if not result or result.set_aside:
                continue
            found = zip(result.boxes, result.labels, strict=True)
            boxes = np.array([box for box, label in found if plain_label(label) in self._labels])
            boxes, since = boxes.reshape(-1, 4), self._covered
            if since is None or moment.moved - since.moved > MAX_UNSEEN_SECONDS:
                since, self._detected = moment, boxes
            both = np.vstack([_swept(self._detected, boxes), _swept(boxes, self._detected)])
            self._detected, self._hidden = boxes, np.unique(both.round(3), axis=0).tolist()
            yield self._span(since, moment)

    def _span(self, first: _Moment, last: _Moment) -> BlurSpan:
        self._covered = last
        return BlurSpan(first.pts, last.pts, last.frame, self._classes, self._hidden)


def _swept(boxes: Floats, others: Floats) -> Floats:
    """Returns (N, 4) boxes, each with a margin, and grown over the way to the nearest of (M, 4) `others`."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    goals, is_paired = boxes, np.zeros((len(boxes), 1), bool)
    if len(others):
        distances = np.abs(boxes[:, None] - others).max(axis=2)
        is_paired = (distances.min(axis=1) <= _MAX_TRAVEL * sizes.max(axis=1))[:, None]
        goals = np.where(is_paired, others[distances.argmin(axis=1)], boxes)
    margins = sizes * np.where(is_paired, _MARGIN, _LONE_MARGIN)
    low, high = np.minimum(boxes, goals)[:, :2], np.maximum(boxes, goals)[:, 2:]
    return np.hstack([low - margins, high + margins])
