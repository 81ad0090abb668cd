"""The queue of one camera's events that await one kind of file, and the rules for when it is made."""

import contextlib
import functools
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.domain.packets import SAME_FRAME_SECONDS
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.outputs.evidence.blur import Blur
from tracklane.pipeline.outputs.evidence.footage import Footage, LiveFootage, MainFootage, RecordedFootage
from tracklane.pipeline.outputs.evidence.store import FileStore
from tracklane.pipeline.transport import blur_spans
from tracklane.pipeline.transport.connection import RedisClient

PATIENCE_SECONDS = 6.0
"""How long a live event waits for video or detections that should have come, before it does without."""
_MAX_REQUESTS_PER_JOB = 100


class Request(NamedTuple):
    """An event that awaits its evidence."""

    after: StreamId
    """The ID of the entry before the event's, from which reading would resume."""
    event: EventMessage
    received: float
    """On the monotonic clock."""
    message: FrameMessage | None = None
    """The results of its frame, if they are to be drawn."""


Located = list[tuple[Request, float]]
"""Requests with the `pts` of their frames."""


class Job(NamedTuple):
    """Work for another thread."""

    requests: list[Request]
    run: Callable[[set[str]], None]
    """Adds to the set the ID of each event whose file is there. The others are missed."""


class JobQueue:
    """One camera's requests for one kind of file, in the order of their events."""

    kind = "snapshot"
    takes_main_source = True
    _after = 0.0
    """How many seconds of video are needed after an event."""

    def __init__(self, client: RedisClient, camera: Camera, store: FileStore) -> None:
        self.waiting: deque[Request] = deque()
        self._client, self._camera, self._store = client, camera, store
        self._recorded = None if camera.live else RecordedFootage(camera)
        self._done: set[str] = set()
        """That of the job that is running. A queue runs one at a time."""

    def wants(self, event: EventMessage) -> bool:
        raise NotImplementedError

    def path(self, event: EventMessage) -> Path:
        raise NotImplementedError

    def next_job(self, is_final: bool) -> Job | None:
        """Takes the requests that can be served now. `is_final` says that no more video or events come."""
        if not self.waiting:
            return None
        footage = self._footage(self.waiting[0], is_final)
        complete = footage.complete
        if self._camera.options.blur:
            span = blur_spans.newest(self._client, self._camera)
            complete = min(complete, span.end if span else -math.inf)

        def is_ready(request: Request) -> bool:
            if is_final or (self._camera.live and self._has_waited(request, self._after)):
                return True
            pts = footage.locate(request.event)
            return pts is not None and pts + self._after <= complete + SAME_FRAME_SECONDS

        groups: list[list[Request]] = []
        # A live camera's next group may need its other stream.
        limit = 1 if self._camera.live else _MAX_REQUESTS_PER_JOB
        while self.waiting and sum(map(len, groups)) < limit:
            if not (group := self._next_group(is_ready, is_final)):
                break
            groups.append([self.waiting.popleft() for _ in group])
        requests = list(itertools.chain.from_iterable(groups))
        return Job(requests, functools.partial(self._run, footage, groups)) if groups else None

    def restart(self, requests: Sequence[Request]) -> None:
        """Puts the requests of a job that was interrupted back at the front."""
        self.waiting.extendleft(reversed(requests))
        if self._recorded:  # It has been read past them.
            self._recorded.close()
            self._recorded = RecordedFootage(self._camera)

    def close(self) -> None:
        if self._recorded:
            self._recorded.close()

    def _next_group(self, is_ready: Callable[[Request], bool], is_final: bool) -> list[Request]:
        """Returns the first requests, if they are to be served together now."""
        raise NotImplementedError

    def _make(self, footage: Footage, located: Located) -> None:
        raise NotImplementedError

    def _run(self, footage: Footage, groups: Sequence[Sequence[Request]], done: set[str]) -> None:
        self._done = done
        for group in groups:
            done.update(each.event.event_id for each in group if self.path(each.event).exists())
            lacking = [each for each in group if each.event.event_id not in done]
            located = [(each, pts) for each in lacking if (pts := footage.locate(each.event)) is not None]
            if located:
                self._make(footage, located)

    def _footage(self, first: Request, is_final: bool) -> Footage:
        """Returns the video for a request: that of `main_source`, unless that has failed to bring it."""
        if self._recorded:
            return self._recorded
        if self._camera.main_source and self.takes_main_source and not self._camera.options.blur:
            main = MainFootage(self._client, self._camera)
            may_come = main.newest_time < first.event.time and not (is_final or self._has_waited(first, 0))
            if may_come or main.locate(first.event) is not None:
                return main
        return LiveFootage(self._client, self._camera)

    def _has_waited(self, request: Request, seconds: float) -> bool:
        return time.monotonic() - request.received > seconds + PATIENCE_SECONDS

    @contextlib.contextmanager
    def _writing(self, requests: Sequence[Request]) -> Iterator[Path]:
        """Yields the path to write the file to that these requests share."""
        with self._store.writing([self.path(each.event) for each in requests]) as file:
            yield file
        self._done.update(each.event.event_id for each in requests)

    def _blur(self) -> Blur | None:
        return Blur(self._client, self._camera) if self._camera.options.blur else None
