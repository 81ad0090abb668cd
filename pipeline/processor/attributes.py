"""Orders each track's best crops, and votes the answers into the `attributes` of its messages."""

import functools
import heapq
import itertools
import zlib
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tracklane.engines.boxes import Floats, iou
from tracklane.engines.manifest import Size, plain_label
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.crops import (
    LIVE_PATIENCE_SECONDS,
    SEARCH,
    Candidate,
    CropId,
    CropOrder,
    CropResult,
    Outcome,
)
from tracklane.pipeline.domain.messages import Attribute, EventMessage, FrameMessage, TrackedObject
from tracklane.pipeline.processor.best_crops import TrackCrops, qualities
from tracklane.pipeline.processor.result_builder import ResultBuilder

EVENT_WAIT_SECONDS = 0.5
"""How long a live camera's event waits for the first answer about its object, if that is on its way."""
_REORDER_SECONDS = 2.0
"""A recording's orders are repeated this often, since a decoder or Redis may have lost them."""
_MAX_LIVE_PENDING = 256
_SAME_OBJECT_IOU = 0.5


class DetectedFrame(NamedTuple):
    """A frame's confident detections, from which crops may be cut."""

    number: int
    size: Size
    boxes: Floats
    """(N, 4) corners, as fractions of the picture."""
    scores: Floats
    carried: Floats
    """The same boxes in the frame that is being tracked, which is a later one if they came late."""


class _Votes(Struct, array_like=True):
    """The answers about one attribute of one track, each weighted by the quality of its crop."""

    weight: float = 0.0
    sums: dict[str, float] = {}

    def add(self, result: CropResult) -> None:
        self.weight += result.quality
        for value, score in result.scores.items():
            self.sums[value] = self.sums.get(value, 0.0) + result.quality * score

    @property
    def winner(self) -> Attribute:
        value = max(self.sums, key=self.sums.__getitem__)
        return Attribute(value, round(self.sums[value] / self.weight, 3))


class _Track(Struct, array_like=True):
    models: int
    """A checksum of the models that its `crops` were chosen for."""
    crops: TrackCrops
    votes: dict[str, _Votes] = {}


class AttributeState(Struct):
    """What `Attributes` saves with each commit."""

    tracks: dict[int, _Track] = {}
    pending: list[CropId] = []
    failures: dict[str, int] = {}
    """On how many crops each purpose has failed."""


class Attributes:
    """The second-stage work of one camera. All values of `now` are seconds on one monotonic clock.

    In a recording, an answer counts from the frame of its crop on, however late it comes. So the messages
    from that frame on are not `complete` until then, and every run publishes the same. A live camera's
    answers count from when they come.
    """

    def __init__(self, options: CameraOptions, live: bool, saved: AttributeState | None) -> None:
        saved = saved or AttributeState()
        self.failures = saved.failures
        self._purposes, self._live = options.crop_purposes, live
        self._tracks = saved.tracks
        self._pending: dict[CropId, float | None] = dict.fromkeys(saved.pending)
        """When each unanswered crop was ordered. None until `take_orders` has seen it."""
        self._orders: list[CropOrder] = []
        self._repeatable: list[CropOrder] = []
        self._next_repeat = 0.0
        self._answers: list[CropResult] = []
        self._held_since: float | None = None
        self._models_for = functools.cache(self._find_models)
        for track in self._tracks.values():
            track.votes = {name: votes for name, votes in track.votes.items() if name in self._purposes}
        self._elected = {key: _elect(track) for key, track in self._tracks.items() if track.votes}

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def save(self) -> AttributeState:
        return AttributeState(self._tracks, list(self._pending), self.failures)

    def choose(
        self,
        frame: DetectedFrame,
        objects: Sequence[TrackedObject],
        boxes: Floats,
        pts: float,
        sparingly: bool,
    ) -> None:
        """Orders the crops that are due of the `objects`, whose corner `boxes` are fractions of the picture.

        `sparingly` orders only those of tracks that have none yet.
        """
        previous = self.forget_candidates()
        if not (objects and len(frame.boxes)) or (self._live and len(self._pending) >= _MAX_LIVE_PENDING):
            return
        overlaps = iou(boxes, frame.carried)
        rows, owners = overlaps.argmax(axis=1).tolist(), overlaps.argmax(axis=0).tolist()
        quality, corners = (
            qualities(frame.boxes, frame.scores, frame.size).tolist(),
            frame.boxes.round(4).tolist(),
        )
        for index, (each, row) in enumerate(zip(objects, rows, strict=True)):
            models, checksum = self._models_for(each.label)
            if (
                each.id is None
                or not models
                or owners[row] != index
                or overlaps[index, row] < _SAME_OBJECT_IOU
            ):
                continue
            track = self._tracks.setdefault(each.id, _Track(checksum, TrackCrops()))
            if track.models != checksum:  # Its label or the settings have changed.
                track.models, track.crops = checksum, TrackCrops()
            if sparingly and track.crops.count:
                continue
            track.crops.previous = previous.get(each.id)
            if chosen := track.crops.choose(Candidate(frame.number, tuple(corners[row]), quality[row]), pts):
                self._orders.append(order := CropOrder(each.id, each.label, chosen, models))
                self._pending |= dict.fromkeys(order.ids)

    def forget_candidates(self) -> dict[int, Candidate]:
        """Removes and returns the detections that were passed over, whose frame the decoder lets go."""
        candidates = {
            key: track.crops.previous for key, track in self._tracks.items() if track.crops.previous
        }
        for key in candidates:
            self._tracks[key].crops.previous = None
        return candidates

    def take_orders(self, now: float) -> list[CropOrder]:
        """Returns the orders that the decoder is to get now, and gives up on a live camera's old ones."""
        orders, self._orders = self._orders, []
        for crop, ordered in list(self._pending.items()):
            if ordered is None:
                self._pending[crop] = now
            elif self._live and now - ordered > LIVE_PATIENCE_SECONDS:
                self.receive(CropResult(crop, Outcome.SKIPPED))
        if self._live:
            return orders
        self._repeatable += orders
        if orders or (self._repeatable and now >= self._next_repeat):
            self._repeatable = list(filter(None, map(self._unanswered_part, self._repeatable)))
            self._next_repeat = now + _REORDER_SECONDS
            return list(self._repeatable)
        return []

    def receive(self, result: CropResult) -> None:
        """Takes an answer. One that comes again, or was given up on, is dropped."""
        if result.id in self._pending:
            del self._pending[result.id]
            self._answers.append(result)
            if result.outcome is Outcome.FAILED:
                self.failures[result.id.purpose] = self.failures.get(result.id.purpose, 0) + 1

    def give_up(self) -> None:
        """Stops waiting for answers."""
        for crop in list(self._pending):
            self.receive(CropResult(crop, Outcome.SKIPPED))

    def complete(self, output: ResultBuilder, now: float) -> bool:
        """Fills in the attributes of the messages in `output`. Returns False if they must wait."""
        if self._must_wait(output.events, now):
            return False
        self._held_since = None
        answers, self._answers = deque(sorted(self._answers, key=lambda each: each.id)), []
        self._replace_skipped(answers)
        output.appearances += [each.appearance for each in answers if each.appearance]
        messages: Sequence[FrameMessage | EventMessage] = output.frames
        for message in heapq.merge(messages, output.events, key=lambda each: each.frame):
            while answers and (self._live or answers[0].id.frame <= message.frame):
                self._vote(answers.popleft())
            if isinstance(message, FrameMessage):
                for each in message.objects if self._elected else ():
                    each.attributes = self._elected.get(each.id or 0)
            elif message.id is not None:
                message.attributes = self._elected.get(message.id)
                if message.type == "track_ended":
                    self._tracks.pop(message.id, None)
                    self._elected.pop(message.id, None)
        for answer in answers:
            self._vote(answer)
        return True

    def _must_wait(self, events: Sequence[EventMessage], now: float) -> bool:
        if not self._live:
            return self.has_pending
        if not (self._pending and events):
            return False
        known = {(each.id.track, each.id.purpose) for each in self._answers if each.scores}
        known.update((key, name) for key, names in self._elected.items() for name in names)
        unknown = {track for _, track, name in self._pending if name != SEARCH and (track, name) not in known}
        if not any(event.id in unknown and event.type != "track_started" for event in events):
            return False
        if self._held_since is None:
            self._held_since = now
        return now - self._held_since < EVENT_WAIT_SECONDS

    def _replace_skipped(self, answers: Sequence[CropResult]) -> None:
        """Lets a live track have another crop for each skipped one. A recording's depend on no answer."""
        skipped = (each.id[:2] for each in answers if self._live and each.outcome is Outcome.SKIPPED)
        for (_, track_id), _ in itertools.groupby(skipped):
            if track := self._tracks.get(track_id):
                track.crops.withdraw()

    def _vote(self, result: CropResult) -> None:
        _, track_id, name = result.id
        if result.scores and name in self._purposes and (track := self._tracks.get(track_id)):
            track.votes.setdefault(name, _Votes()).add(result)
            self._elected[track_id] = _elect(track)

    def _unanswered_part(self, order: CropOrder) -> CropOrder | None:
        models = {each.purpose: order.models[each.purpose] for each in order.ids if each in self._pending}
        return replace(order, models=models) if models else None

    def _find_models(self, label: str) -> tuple[dict[str, str], int]:
        """Returns `CropOrder.models` for a track with this label, and their checksum."""
        models = {
            purpose: settings.second_stage.served_name if settings.second_stage else ""
            for purpose, settings in self._purposes.items()
            if not settings.classes or plain_label(label) in map(plain_label, settings.classes)
        }
        return models, zlib.crc32(msgspec.json.encode(models))


def _elect(track: _Track) -> dict[str, Attribute]:
    return {name: track.votes[name].winner for name in sorted(track.votes)}
