"""One camera's work: frames and detections in, tracks and events out."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from tracklane.engines.boxes import Floats, to_corners
from tracklane.engines.manifest import Size
from tracklane.pipeline.analytics.counter import Counter, CountEvent
from tracklane.pipeline.analytics.filters import DetectionFilter
from tracklane.pipeline.analytics.geometry import Integers
from tracklane.pipeline.analytics.speed import Speedometer
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.crops import SEARCH, CropOrder, CropResult
from tracklane.pipeline.domain.messages import TrackedObject
from tracklane.pipeline.domain.motion import STILL, MotionField
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.stage_messages import (
    Ended,
    FrameMeta,
    Frames,
    InboxEntry,
    InferenceResult,
    Offline,
    PackedMotion,
)
from tracklane.pipeline.domain.status import State, Status
from tracklane.pipeline.drift.guard import Guard
from tracklane.pipeline.processor.attributes import Attributes, DetectedFrame
from tracklane.pipeline.processor.checkpoint import Checkpoint, Pause
from tracklane.pipeline.processor.result_builder import ResultBuilder
from tracklane.pipeline.processor.sightings import Sightings
from tracklane.pipeline.processor.synchronizer import FrameSynchronizer, SyncedFrame
from tracklane.pipeline.processor.trails import Trails
from tracklane.pipeline.tracking.algorithm import Tracker, carry_forward

_DETECTOR_FAILING = "the detector failed on its newest picture, which was set aside"
_PACKED_STILL = PackedMotion.pack(STILL)
_ROUNDING_SECONDS = 1e-6
_MAX_PAUSE_SECONDS = 1.0
"""In a still scene the tracker takes one step in this time, so a lost track may end that much later."""
_BUSY_DETECTOR_SECONDS = 1.0
"""While a live camera's detections come this late, each track gets only its first crop."""


class CameraProcessor:
    """Tracks and counts the objects of one camera. It does no I/O, and knows nothing of Redis.

    The tracker stage and `tracklane.track` both use it in the same way: they `receive` what the decoder and
    the detector have sent, call `process`, and pass `take_crop_orders` to the decoder. Once `complete_output`
    allows it, they deliver the messages that have gathered in `output`. Saving `status` and `checkpoint()`
    along with those messages lets another processor carry on after a crash.
    """

    def __init__(
        self,
        camera: str,
        shapes: Shapes,
        options: CameraOptions,
        status: Status,
        checkpoint: Checkpoint,
        shares_objects: bool = False,
    ) -> None:
        """`shares_objects` gives all frames of a pause one list of objects, which nobody may then change."""
        self._own_objects = (lambda objects: objects) if shares_objects else _copies
        self.status = status
        self.output = ResultBuilder(camera, status)
        self.revision = 0
        """Rises with each change that needs a new `checkpoint`. A frame that repeats another needs none."""
        self._pts = status.published.position.pts if checkpoint.pts is None else checkpoint.pts
        self.synchronizer = FrameSynchronizer(
            status.live, status.published.position, checkpoint.handled, checkpoint.awaited
        )
        self._guard = Guard(status.guard)
        self._class_ids = dict(checkpoint.class_ids)
        self._filter = DetectionFilter(options, shapes.ignore)
        self._applied_filter = checkpoint.filter
        self._pause = checkpoint.pause
        self.is_output_held = False
        """Whether the last `complete_output` returned False. Nothing is tracked meanwhile."""
        self._tracker = Tracker.restore(checkpoint.tracker)
        centre, labels = options.anchor == "centre", self._tracker.confirmed_labels()
        self._speedometer = Speedometer(options.ground, centre, checkpoint.speeds) if options.ground else None
        self._sightings = Sightings(checkpoint.sightings, self._speedometer)
        self._trails = Trails(checkpoint.trails, centre)
        self._attributes = (
            Attributes(options, status.live, checkpoint.attributes) if options.crop_purposes else None
        )
        self._counter = Counter(shapes, status.counts, labels, checkpoint.counter, centre)
        self._add_count_events(self._counter.exits_from_removed_zones)

    def receive(self, entries: Sequence[InboxEntry], now: float) -> None:
        """Takes messages from the decoder and the detector. `now` is in seconds on a monotonic clock."""
        detector = self.status.detector
        if not detector.model:
            models = (entry.message.model for entry in entries if isinstance(entry.message, Frames))
            detector.model = next(filter(None, models), "")
        self.synchronizer.receive(entries, now)
        if self._attributes:
            for _, message in entries:
                if isinstance(message, CropResult):
                    self._attributes.receive(message)
                    self.revision += 1

    def process(self, now: float) -> None:
        """Tracks every frame that is ready. Raises `FramesMissing` if a recording has a gap."""
        if self.is_output_held:  # Going on would order more crops, and the output would never be complete.
            return
        for item in self.synchronizer.take_ready(now):
            if isinstance(item, SyncedFrame) and self._repeat(item):
                continue
            self._end_pause()
            self.revision += 1
            if isinstance(item, SyncedFrame):
                self._track(item)
            elif isinstance(item, Offline):
                self.output.set_state(State.OFFLINE, item.reason, lasting=item.lasting, held_up=item.held_up)
            else:
                self._end_recording(item)
        self._judge_audit()
        self.synchronizer.discard_stale_results(self._guard.open_audit)

    @property
    def awaits_crops(self) -> bool:
        """Whether any crop has been ordered and not answered."""
        return bool(self._attributes and self._attributes.has_pending)

    def take_crop_orders(self, now: float) -> list[CropOrder]:
        """Returns the crops that the decoder is to cut."""
        return self._attributes.take_orders(now) if self._attributes else []

    def complete_output(self, now: float) -> bool:
        """Fills in the `attributes` of `output`. Returns False while it must wait for answers about crops."""
        self.is_output_held = bool(self._attributes and not self._attributes.complete(self.output, now))
        if self._attributes and not self.is_output_held and self.status.health.state is State.ENDED:
            self._report_failed_crops(self._attributes.failures)
        return not self.is_output_held

    def give_up_crops(self) -> None:
        """Lets the output go without the answers that it waits for."""
        if self._attributes:
            self._attributes.give_up()
        self.is_output_held = False

    def end(self, state: State, detail: str) -> None:
        """Ends all tracks, and leaves the camera in `state` for the reason `detail`."""
        self._end_pause()
        self.revision += 1
        self._tracker.end_all()
        self.synchronizer.stop_awaiting()
        self._guard.cancel_audit()
        self._add_track_events()
        self.output.set_state(state, detail)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            tracker=self._tracker.save(),
            handled=self.synchronizer.handled,
            awaited=self.synchronizer.awaited,
            counter=self._counter.save(),
            class_ids=self._class_ids,
            filter=self._applied_filter,
            sightings=self._sightings.save(),
            speeds=self._speedometer.state if self._speedometer else None,
            pts=self._pts,
            pause=self._pause,
            trails=self._trails.save(),
            attributes=self._attributes.save() if self._attributes else None,
        )

    def _repeat(self, synced: SyncedFrame) -> bool:
        """Publishes a still frame with the objects of the one before. Returns False if it must be tracked."""
        frame, pause = synced.meta, self._pause
        if pause is None or frame.pts >= pause.until or frame.packed_motion != _PACKED_STILL:
            return False
        if frame.request_id or synced.late or (frame.size, frame.aspect) != (pause.size, pause.aspect):
            return False
        self._begin_frame(frame)
        self.output.finish_frame(frame, self._own_objects(pause.objects), self.status.detector)
        return True

    def _pause_end(self, pts: float) -> float:
        """Returns the time until which the frame at `pts` may be repeated without delaying a dwell event."""
        dwell_due = self._counter.next_dwell_due(after=pts) - _ROUNDING_SECONDS
        return min(pts + _MAX_PAUSE_SECONDS, dwell_due)

    def _end_pause(self) -> None:
        """Brings the counter and the tracker up to the newest frame that was repeated."""
        pause, self._pause = self._pause, None
        pts = self.status.published.position.pts
        if pause is None or pts <= self._pts:
            return
        if self._counter.has_shapes:
            _, ids, boxes = self._reported_tracks(pause.size)
            self._add_count_events(self._counter.observe(ids, boxes, pause.aspect, pts))
        self._tracker.advance(pts - self._pts, STILL, pause.aspect)
        self._pts = pts

    def _begin_frame(self, frame: FrameMeta) -> None:
        failing = self.status.detector.failing
        self.output.begin_frame(frame, _DETECTOR_FAILING if failing else frame.degradation)

    def _track(self, synced: SyncedFrame) -> None:
        """Moves the tracks on to a frame, corrects them with any detections, counts and publishes them."""
        frame, detector = synced.meta, self.status.detector
        aspect, last_pts = frame.aspect, self.status.published.position.pts
        if self._pts < last_pts:  # The checkpoint is from Redis's log, which lags behind the results.
            self._tracker.advance(last_pts - self._pts, None, aspect)
        changed = self._tracker.advance(frame.pts - last_pts, frame.motion, aspect)
        self._pts = frame.pts
        if self._applied_filter != self._filter.checksum:
            self._apply_new_filter(frame.size)
        found = None
        if synced.late:
            found = self._apply(synced.late.result, synced.late.motions, frame.size)
        if frame.request_id:
            self._guard.add_frame(frame)
        if synced.result:
            found = self._apply(synced.result, (), frame.size)
        if self._filter.has_masks:
            self._tracker.end_where(self._filter.is_deep_in_mask)

        was_offline = self.status.health.state.is_blind
        self._begin_frame(frame)
        objects, ids, boxes = self._reported_tracks(frame.size)
        detected = bool(synced.result or synced.late)
        self._sightings.add(objects, frame, detected)
        self._trails.add(objects, frame)
        if self._attributes:
            if frame.resume_point:  # A decoder that starts there has no earlier frame.
                self._attributes.forget_candidates()
            if found and not frame.degradation and (frame.is_held or self.status.live):
                is_busy = (frame.number - found.number) * (frame.pts - last_pts) > _BUSY_DETECTOR_SECONDS
                self._attributes.choose(found, objects, to_corners(boxes), frame.pts, sparingly=is_busy)
        self._add_track_events()
        if self._counter.has_shapes:
            self._add_count_events(self._counter.observe(ids, boxes, aspect, frame.pts, was_offline))
        for each in objects:
            each.class_id = self._class_ids.get(each.label)
        self.output.finish_frame(frame, objects, detector)
        self._judge_audit()
        if frame.packed_motion == _PACKED_STILL and not (changed or detected):
            until = self._pause_end(frame.pts)
            self._pause = Pause(self._own_objects(objects), frame.size, aspect, until)

    def _apply(
        self, result: InferenceResult, motions: Sequence[MotionField | None], size: Size
    ) -> DetectedFrame | None:
        """Corrects the tracks with detections, after moving those through the `motions` since their frame.

        Returns the detections from which crops may be cut, if the camera takes any.
        """
        self._guard.add_result(result)
        detector = self.status.detector
        detector.failing = result.set_aside
        if result.set_aside:
            detector.pictures_set_aside += 1
            return None
        detections, confident = self._filter.apply(result.detections, result.thresholds, result.classes)
        carried = carry_forward(detections, motions)
        self._tracker.update(carried, result.thresholds, result.classes, confident)
        self._class_ids.update(result.class_ids)
        detector.model, detector.detected_frame = result.model, result.request_id.frame
        detector.frames_detected += 1
        if not self._attributes:
            return None
        sure = detections.scores >= (result.thresholds.confident if confident is None else confident)
        boxes, scores = detections.boxes[sure], detections.scores[sure]
        return DetectedFrame(result.request_id.frame, size, boxes, scores, carried.boxes[sure])

    def _apply_new_filter(self, size: Size) -> None:
        """Ends the tracks that new settings reject.

        Otherwise an object that had stood still would be kept as lost, and in its zone, for as long again.
        """
        self._applied_filter = self._filter.checksum
        self._tracker.end_where(self._filter.is_masked)
        visible, *_ = self._tracker.visible_tracks()
        _, reported, _ = self._reported_tracks(size)
        self._tracker.end_ids(np.setdiff1d(visible, reported).tolist())

    def _reported_tracks(self, size: Size) -> tuple[list[TrackedObject], Integers, Floats]:
        """Returns the visible tracks that pass the filter: as objects, (N,) IDs and (N, 4) centred boxes."""
        visible = self._tracker.visible_tracks()
        objects = self._tracker.to_objects(visible, size.width, size.height)
        ids, _, _, boxes = visible
        if not (self._filter.is_active and objects):
            return objects, ids, boxes
        scores = np.array([each.score for each in objects])  # As they are published, which is rounded.
        passed = self._filter.may_report([each.label for each in objects], scores, boxes)
        return list(itertools.compress(objects, passed)), ids[passed], boxes[passed]

    def _judge_audit(self) -> None:
        """Closes the guard's open audit once both of its results have come."""
        if self._guard.open_audit and self._guard.can_judge:
            result = self.synchronizer.take_result(self._guard.open_audit, audit=True)
            if result and (event := self._guard.close_audit(result)):
                self.output.add_event(**event)
        self.status.guard = self._guard.state

    def _add_track_events(self) -> None:
        for change in self._tracker.take_changes():
            if change.kind == "started":
                self.output.count_new_track(change.label)
                self._counter.begin(change.id, change.label, change.first_box)
                self._add_object_event(type="track_started", id=change.id, label=change.label)
                continue
            self._counter.relabel(change.id, change.label)
            if change.kind == "ended":
                self._add_count_events(self._counter.end(change.id))
                self._add_object_event(type="track_ended", id=change.id, label=change.label)
                self._sightings.end(change.id)
                if path := self._trails.end(change.id):
                    self.output.paths.append(path)

    def _add_count_events(self, events: Iterable[CountEvent]) -> None:
        for event in events:
            self._add_object_event(**event._asdict())

    def _add_object_event(self, id: int, label: str, **fields: Any) -> None:
        fields |= self._sightings.event_fields(id)
        self.output.add_event(id=id, label=label, class_id=self._class_ids.get(label), **fields)

    def _end_recording(self, end: Ended) -> None:
        faults, failed, detector = end.faults, end.failed, self.status.detector
        if detector.pictures_set_aside:
            faults = [*faults, f"the detector failed on {detector.pictures_set_aside} of its pictures"]
            failed = failed or not detector.frames_detected
        self.end(State.FAILED if failed else State.ENDED, "; ".join(faults))

    def _report_failed_crops(self, failures: dict[str, int]) -> None:
        """Adds to the end of a recording which models failed. That is known only once all have answered."""
        for event in self.output.events:
            if failures and event.type == "source_ended":
                names = {name: "search" if name == SEARCH else f"the attribute {name!r}" for name in failures}
                faults = [f"{names[name]} failed on {failures[name]} crops" for name in sorted(failures)]
                event.reason = self.status.health.detail = "; ".join(filter(None, [event.reason, *faults]))


def _copies(objects: list[TrackedObject]) -> list[TrackedObject]:
    return [replace(each, box=each.box.copy()) for each in objects]
