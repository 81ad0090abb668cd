"""Which crops a camera's processor orders, and how their answers reach its messages."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.pipeline.processor.test_camera_processor import SHAPES, frame, result
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.attributes import AttributeSettings
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.crops import LIVE_PATIENCE_SECONDS, Candidate, CropResult
from tracklane.pipeline.domain.messages import Attribute
from tracklane.pipeline.domain.stage_messages import Ended, InboxEntry
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.processor.attributes import EVENT_WAIT_SECONDS
from tracklane.pipeline.processor.best_crops import MAX_CROPS, TrackCrops, qualities
from tracklane.pipeline.processor.camera_processor import CameraProcessor
from tracklane.pipeline.processor.checkpoint import Checkpoint
from tracklane.pipeline.transport.statuses import decode_stored, encode_stored

OPTIONS = CameraOptions(attributes={"type": AttributeSettings(model="types")})
FRAMES = 70


class Driver:
    """Feeds a processor as the tracker stage does, and keeps what that would commit."""

    def __init__(self, live):
        self.frames, self.events, self.orders = [], [], []
        self._entries = 0
        self._saved = (
            Status(added=1, run="r", live=live).to_json(),
            encode_stored(Checkpoint(), compress=False),
        )
        self.restart()

    def restart(self):
        status, checkpoint = Status.from_json(self._saved[0]), decode_stored(self._saved[1], Checkpoint)
        self.processor = CameraProcessor("c", SHAPES, OPTIONS, status, checkpoint)

    def step(self, *messages, now=0.0):
        """Returns whether the output was committed."""
        processor, output = self.processor, self.processor.output
        for message in messages:
            self._entries += 1
            processor.receive([InboxEntry(StreamId(self._entries), message)], now)
        processor.process(now)
        self.orders += processor.take_crop_orders(now)
        if not processor.complete_output(now):
            return False
        self.frames += output.frames
        self.events += output.events
        output.clear()
        self._saved = processor.status.to_json(), encode_stored(processor.checkpoint(), compress=False)
        return True

    def answers(self):
        """Answers the open orders, newest first. The first crop looks like a van, the rest like a bus."""
        crops, self.orders = [crop for order in reversed(self.orders) for crop in order.ids], []
        scores = {"van": 0.9, "bus": 0.1}, {"van": 0.2, "bus": 0.8}
        return [CropResult(crop, quality=1, scores=scores[crop.frame > 10]) for crop in crops]

    @property
    def values(self):
        return [
            each.attributes and each.attributes["type"] for message in self.frames for each in message.objects
        ]


def video(start, end, degradation=""):
    for number in range(start, end):
        message = frame(number)
        (meta,) = message.frames
        meta.is_held, meta.degradation = bool(meta.request_id), degradation
        yield message
        if meta.request_id:
            yield result(number)


def play_recording(cuts=(), crashes=()):
    driver, ends = Driver(live=False), sorted({*cuts, *crashes, FRAMES})
    for start, end in zip([0, *ends], ends, strict=False):
        if not driver.step(*video(start, end)):
            answers = driver.answers()
            assert driver.step(*answers, *answers)
        if end in crashes:
            driver.restart()
    assert driver.step(Ended(FRAMES, [], False))
    return driver


@given(*[st.sets(st.integers(1, FRAMES - 1), max_size=6)] * 2)
def test_a_recordings_attributes_depend_on_neither_timing_nor_crashes(cuts, crashes):
    steady, troubled = play_recording(), play_recording(cuts, crashes)
    assert troubled.values == steady.values
    assert [each.attributes for each in troubled.events] == [each.attributes for each in steady.events]


def test_later_crops_outvote_the_first():
    driver = play_recording()
    assert list(dict.fromkeys(filter(None, driver.values))) == [
        Attribute("van", 0.9),
        Attribute("van", 0.55),
        Attribute("bus", 0.567),
    ]
    by_type = {event.type: event.attributes for event in driver.events}
    assert by_type["track_started"]["type"].value == "van" and by_type["track_ended"]["type"].value == "bus"
    assert not driver.processor.checkpoint().attributes.tracks


def test_a_recordings_unanswered_orders_are_repeated():
    driver = Driver(live=False)
    assert not driver.step(*video(0, FRAMES))
    last, *earlier = driver.answers()
    assert not driver.step(*earlier, now=1) and not driver.orders
    assert not driver.step(now=3)
    assert driver.answers() == [last]


def test_a_live_crossing_waits_a_moment_for_its_first_answer():
    for is_answered in True, False:
        driver = Driver(live=True)
        assert driver.step(*video(0, 6)) and driver.orders
        assert not driver.step(*video(6, 20), now=1)
        assert (
            driver.step(*driver.answers(), now=1) if is_answered else driver.step(now=1 + EVENT_WAIT_SECONDS)
        )
        (crossing,) = (each for each in driver.events if each.type == "line_crossed")
        assert bool(crossing.attributes) == is_answered


def test_a_live_crop_is_still_awaited_after_a_crash_and_replaced_if_it_is_lost():
    driver = Driver(live=True)
    driver.step(*video(0, 6))
    answers = driver.answers()
    driver.restart()
    driver.step(*answers, *video(6, 7))
    assert driver.values[-1].value == "van"

    driver = Driver(live=True)
    driver.step(*video(0, 6))
    assert driver.answers()
    driver.step(now=LIVE_PATIENCE_SECONDS + 1)
    driver.step(*video(6, 11), now=LIVE_PATIENCE_SECONDS + 1)
    assert [order.candidates[-1].frame for order in driver.orders] == [10]


def test_crops_give_way_to_a_detector_that_is_behind():
    degraded = Driver(live=True)
    degraded.step(*video(0, FRAMES, "the detector is too slow"))
    assert degraded.values and not degraded.orders

    def orders_with_results_late_by(frames):
        driver = Driver(live=True)
        for number in range(200):
            message = frame(number)
            if number % 40:
                message.frames[0].request_id = None
            message.frames[0].packed_motion = None
            late = [] if (number - frames) % 40 else [result(0)]
            for each in late:
                each.request_id = each.request_id._replace(frame=number - frames)
            driver.step(*late, message, now=number / 25)
            driver.step(now=number / 25 + 0.2)
        return len(driver.orders)

    assert orders_with_results_late_by(5) > orders_with_results_late_by(30) == 1


def test_a_crop_is_better_if_it_is_large_whole_and_in_front():
    def quality(*boxes):
        return qualities(np.array(boxes), np.ones(len(boxes)), Size(1000, 1000)).tolist()

    (plain,) = quality([0.4, 0.4, 0.5, 0.6])
    assert quality([0.4, 0.4, 0.45, 0.5]) < [plain] and quality([0, 0.4, 0.1, 0.6]) < [plain / 2]
    behind, in_front = quality([0.4, 0.4, 0.5, 0.6], [0.45, 0.42, 0.55, 0.62])
    assert behind < plain / 2 and in_front == plain


@given(st.lists(st.floats(0.01, 256), min_size=1, max_size=200))
def test_a_track_gets_few_crops_and_none_that_is_much_better_is_passed_over(offered):
    track, chosen = TrackCrops(), []
    for number, quality in enumerate(offered):
        chosen += track.choose(Candidate(number, (0, 0, 1, 1), quality), number / 3)[-1:]
    assert chosen[0].frame == 0 and len(chosen) <= MAX_CROPS
    assert len(chosen) == MAX_CROPS or max(offered) <= 1.6 * max(each.quality for each in chosen)
