import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipeline.tracking.test_algorithm import moving, seen
from tests.support.patches import THRESHOLDS
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.domain.stage_messages import (
    Ended,
    FrameMeta,
    Frames,
    InferenceResult,
    Offline,
    PackedMotion,
    RequestId,
)
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.processor.result_builder import ResultBuilder
from tracklane.pipeline.processor.synchronizer import (
    WAIT_SECONDS,
    Checkpoint,
    FramesMissing,
    FrameSynchronizer,
)
from tracklane.pipeline.tracking.algorithm import Tracker
from tracklane.pipeline.transport.inbox import Entry

SHAPES = Shapes(
    {"gate": ((0.25, 0), (0.25, 1))}, {"lane": Zone([(0.2, 0), (0.3, 0), (0.3, 1), (0.2, 1)], 0.2)}
)


def frame(number, token=1):
    request_id = None if number % 5 else RequestId(token, number)
    return Frames(
        "m",
        [
            FrameMeta(
                number,
                number / 25,
                number / 25,
                Size(1000, 1000),
                PackedMotion.pack(moving(0.01)),
                request_id,
            )
        ],
    )


def answer(number, token=1):
    return InferenceResult.of(RequestId(token, number), "m", THRESHOLDS, seen(0.1 + 0.01 * number))


def play(messages, live, crashes=()):
    """Commits after each message, and at `crashes` starts again from only what Redis would hold."""
    status, checkpoint = Status(added=1, run="r", live=live), Checkpoint(tracker=Tracker().save())
    joiner, inbox, frames, events = (
        FrameSynchronizer(ResultBuilder("c", status), checkpoint, 1, SHAPES),
        [],
        [],
        [],
    )
    for number, message in enumerate(messages, 1):
        inbox.append(Entry((number, 0), message))
        joiner.receive([entry for entry in inbox if entry.id > joiner.cursor], number)
        joiner.process(number + 2 * WAIT_SECONDS)
        publication = joiner.publication
        frames, events = frames + publication.frames, events + publication.events
        publication.frames, publication.events = [], []
        inbox = [entry for entry in inbox if entry.id >= joiner.oldest_needed()]
        if number in crashes:
            saved = msgspec.json.encode((publication.status, joiner.checkpoint()))
            status, checkpoint = msgspec.json.decode(saved, type=tuple[Status, Checkpoint])
            joiner = FrameSynchronizer(ResultBuilder("c", status), checkpoint, 1, SHAPES)
    return (
        list(map(json.loads, frames)),
        [(event["type"], event["event_id"]) for event in map(json.loads, events)],
        inbox,
    )


def story(delay, count=20):
    return [
        message
        for n in range(count + delay)
        for message in [frame(n)] * (n < count) + [answer(n - delay)] * (n >= delay and (n - delay) % 5 == 0)
    ]


@given(st.integers(0, 12), st.sets(st.integers(1, 40)), st.randoms())
def test_a_recording_is_the_same_whatever_the_timing_repeats_and_crashes(delay, crashes, random):
    messages = story(delay)
    for repeat in [message for message in messages if isinstance(message, InferenceResult)]:
        messages.insert(random.randint(0, len(messages)), repeat)
    end = [Ended(20, [], False)]
    frames, events, inbox = play(messages + end, False, crashes)
    assert (frames, events) == play(story(0) + end, False)[:2]
    assert {"line_crossed", "zone_entered", "dwell_exceeded", "zone_left"} <= {kind for kind, _ in events}
    assert [each["detected_frame"] for each in frames] == [n // 5 * 5 for n in range(20)] and inbox == []


@given(st.integers(0, 4), st.sets(st.integers(1, 30)))
def test_a_live_camera_does_not_wait_and_survives_crashes(delay, crashes):
    messages = story(delay)
    messages.insert(8, Offline("gone"))
    frames, events, _ = play(messages, True, crashes)
    assert (frames, events) == play(messages, True)[:2]
    assert [each["frame"] for each in frames] == list(range(20))
    assert [each["detected_frame"] for each in frames[: delay + 2]] == [None] * (delay + 1) + [0]
    for each in frames[delay + 1 :]:
        ((identity, left),) = [(item["id"], item["box"][0]) for item in each["objects"]]
        assert identity == 1 and left == pytest.approx(100 + 10 * each["frame"], abs=1)


def test_a_new_decoder_supersedes_frames_whose_picture_was_lost():
    lost = [frame(n) for n in range(3)]
    frames, _, _ = play([*lost, *(frame(n, token=2) for n in range(3)), answer(0, token=2)], False)
    assert [each["frame"] for each in frames] == [0, 1, 2]


@pytest.mark.parametrize("after_gap", [frame(2), Ended(3, [], False)])
def test_a_gap_in_a_recording_is_never_published(after_gap):
    with pytest.raises(FramesMissing):
        play([frame(0), answer(0), after_gap], False)
