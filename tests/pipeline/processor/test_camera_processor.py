"""A camera's results, whatever the order in which its messages arrive and wherever its tracker crashes."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.pipeline.tracking.test_algorithm import moving, seen
from tests.support.patches import THRESHOLDS
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.ground import Ground
from tracklane.pipeline.domain.motion import STILL
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.domain.stage_messages import (
    Ended,
    FrameMeta,
    Frames,
    InboxEntry,
    InferenceResult,
    Offline,
    PackedMotion,
    RequestId,
)
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.processor import camera_processor
from tracklane.pipeline.processor.camera_processor import CameraProcessor
from tracklane.pipeline.processor.checkpoint import Checkpoint
from tracklane.pipeline.processor.synchronizer import WAIT_SECONDS, FramesMissing
from tracklane.pipeline.transport.statuses import decode_stored, encode_stored

SHAPES = Shapes(
    {"gate": ((0.25, 0), (0.25, 1))}, {"lane": Zone([(0.2, 0), (0.3, 0), (0.3, 1), (0.2, 1)], 0.2)}
)
CLASS_ID = 7
OPTIONS = CameraOptions(ground=Ground(((0, 0), (1, 0), (1, 1), (0, 1)), ((0, 0), (40, 0), (40, 40), (0, 40))))


def frame(number, token=1):
    """A frame in which everything moves right. Every fifth is sent to inference."""
    request_id = None if number % 5 else RequestId(token, number)
    motion = PackedMotion.pack(moving(0.01))
    return Frames("m", [FrameMeta(number, number / 25, number / 25, Size(1000, 1000), motion, request_id)])


def result(number, token=1):
    detected = InferenceResult.of(RequestId(token, number), "m", THRESHOLDS, seen(0.1 + 0.01 * number))
    detected.class_ids = dict.fromkeys(detected.labels, CLASS_ID)
    return detected


def play(messages, live, crashes=(), options=OPTIONS, shapes=SHAPES):
    """Commits after each message, and at `crashes` starts again from only what Redis would hold.

    Returns the frame messages, the events, and what is left in the inbox.
    """
    processor = CameraProcessor("c", shapes, options, Status(added=1, run="r", live=live), Checkpoint())
    revision = checkpoint = None
    inbox, frames, events = [], [], []
    for number, message in enumerate(messages, 1):
        inbox.append(InboxEntry(StreamId(number), message))
        processor.receive([entry for entry in inbox if entry.id > processor.synchronizer.cursor], number)
        processor.process(number + 2 * WAIT_SECONDS)
        frames += processor.output.frames
        events += [replace(event, time=0) for event in processor.output.events]
        processor.output.clear()
        inbox = [entry for entry in inbox if entry.id >= processor.synchronizer.oldest_needed()]
        if processor.revision != revision:
            revision, checkpoint = processor.revision, encode_stored(processor.checkpoint(), compress=False)
        if number in crashes:
            status = Status.from_json(processor.status.to_json())
            processor = CameraProcessor("c", shapes, options, status, decode_stored(checkpoint, Checkpoint))
            revision = processor.revision
    return frames, events, inbox


def with_results_delayed(delay, count=20):
    messages = []
    for number in range(count + delay):
        if number < count:
            messages.append(frame(number))
        if number >= delay and (number - delay) % 5 == 0:
            messages.append(result(number - delay))
    return messages


@given(st.integers(0, 12), st.sets(st.integers(1, 40)), st.randoms())
def test_a_recording_is_the_same_whatever_the_timing_repeats_and_crashes(delay, crashes, random):
    messages = with_results_delayed(delay)
    for repeat in [message for message in messages if isinstance(message, InferenceResult)]:
        messages.insert(random.randint(0, len(messages)), repeat)
    end = [Ended(20, [], False)]
    frames, events, inbox = play(messages + end, False, crashes)
    assert (frames, events) == play(with_results_delayed(0) + end, False)[:2]
    assert {"line_crossed", "zone_entered", "dwell_exceeded", "zone_left"} <= {each.type for each in events}
    assert [each.detected_frame for each in frames] == [n // 5 * 5 for n in range(20)] and inbox == []
    assert {item.class_id for each in frames for item in each.objects} == {CLASS_ID}


@given(st.integers(0, 4), st.sets(st.integers(1, 30)))
def test_a_live_camera_does_not_wait_and_survives_crashes(delay, crashes):
    messages = with_results_delayed(delay)
    messages.insert(8, Offline("gone"))
    frames, events, _ = play(messages, True, crashes)
    assert (frames, events) == play(messages, True)[:2]
    assert [each.frame for each in frames] == list(range(20))
    assert [each.detected_frame for each in frames[: delay + 2]] == [None] * (delay + 1) + [0]
    for each in frames[delay + 1 :]:
        (item,) = each.objects
        assert item.id == 1 and item.box[0] == pytest.approx(100 + 10 * each.frame, abs=1)


def test_events_say_where_an_object_was_last_seen_and_how_fast_it_went():
    frames, events, _ = play([*with_results_delayed(0), Ended(20, [], False)], False)
    about_it = [each for each in events if each.id]
    for event in about_it:
        (item,) = frames[event.frame].objects
        assert (event.box, event.position, event.speed) == (item.box, item.position, item.speed)
    assert about_it[-1].type == "track_ended" and about_it[-1].speed == pytest.approx(10, rel=0.02)


def test_a_camera_without_a_ground_adds_only_the_box_of_events():
    frames, events, _ = play(with_results_delayed(0), False, options=CameraOptions())
    assert list(msgspec.to_builtins(frames[-1].objects[0])) == ["id", "label", "score", "box", "class_id"]
    fields = msgspec.to_builtins(events[-1])
    assert "box" in fields and not {"position", "speed"} & fields.keys()
    assert b'"class_id":null' in msgspec.json.encode(replace(frames[-1].objects[0], class_id=None))


def test_the_time_that_a_camera_was_offline_is_not_dwell_time():
    def seconds_in_zone(messages):
        events = play([*messages, Ended(20, [], False)], True)[1]
        return next(each.seconds for each in events if each.type == "zone_left")

    messages = with_results_delayed(0)
    interrupted = [*messages[:14], Offline("gone"), *messages[14:]]
    assert seconds_in_zone(interrupted) == pytest.approx(seconds_in_zone(messages) - 1 / 25)


def test_a_new_decoder_supersedes_frames_whose_request_was_lost():
    lost = [frame(n) for n in range(3)]
    frames, _, _ = play([*lost, *(frame(n, token=2) for n in range(3)), result(0, token=2)], False)
    assert [each.frame for each in frames] == [0, 1, 2]


@pytest.mark.parametrize("after_gap", [frame(2), Ended(3, [], False)])
def test_a_gap_in_a_recording_is_never_published(after_gap):
    with pytest.raises(FramesMissing):
        play([frame(0), result(0), after_gap], False)


def still(number):
    return Frames(
        "m", [FrameMeta(number, number / 25, number / 25, Size(1000, 1000), PackedMotion.pack(STILL))]
    )


def standing_in_a_zone(dwell_seconds, frames=150):
    """Returns the messages and the shapes of an object that comes into a zone and stands there."""
    zone = Zone([(0.2, 0), (0.9, 0), (0.9, 1), (0.2, 1)], dwell_seconds)
    messages = [*with_results_delayed(0), *map(still, range(20, frames)), Ended(frames, [], False)]
    return messages, Shapes(SHAPES.lines, {"yard": zone})


@given(st.integers(10, 50), st.sets(st.integers(1, 160)))
def test_repeating_still_frames_gives_what_tracking_each_does_even_across_crashes(tenths, crashes):
    messages, shapes = standing_in_a_zone(tenths / 10)
    repeated = play(messages, False, crashes, CameraOptions(), shapes)[:2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(camera_processor, "_MAX_PAUSE_SECONDS", 0)
        assert repeated == play(messages, False, (), CameraOptions(), shapes)[:2]
    assert {"dwell_exceeded", "zone_left"} <= {each.type for each in repeated[1]}


def test_a_still_scene_is_tracked_once_a_second_and_each_frame_has_its_own_objects():
    messages, shapes = standing_in_a_zone(60, frames=20 + 10 * 25)
    processor = CameraProcessor("c", shapes, OPTIONS, Status(added=1, run="r", live=False), Checkpoint())
    for number, message in enumerate(messages[:-1], 1):
        processor.receive([InboxEntry(StreamId(number), message)], 0)
        processor.process(0)
        for item in (item for each in processor.output.frames for item in each.objects):
            assert item.label and any(item.box)
            item.label, item.box[:] = "", [0] * 4
        processor.output.clear()
    assert processor.revision <= 20 + 11 and sum(processor.status.published.in_view.values()) == 1
