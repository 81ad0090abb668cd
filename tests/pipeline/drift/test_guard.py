"""When the guard suspends a student model, and when it takes it back."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.pipeline.processor.test_camera_processor import frame, play, result
from tests.support.patches import THRESHOLDS
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import Teacher
from tracklane.pipeline.domain.stage_messages import Audit, InferenceResult, RequestId
from tracklane.pipeline.domain.status import GuardState
from tracklane.pipeline.drift.guard import AUDIT_SECONDS, AuditSchedule, judge

USUAL, FRESH = 0.9, GuardState("d", 0)


def crowd(count, frame=0):
    boxes = [[n / 100, 0, (n + 1) / 100, 0.5] for n in range(count)]
    return InferenceResult.of(
        RequestId(1, frame), "m", THRESHOLDS, Detections.of(boxes, [0.9] * count, ["red"] * count)
    )


def audited(counts, state=FRESH):
    """The state after each audit, in which the student and the teacher found so many."""
    return [state := judge(state, crowd(student), crowd(teacher), USUAL) for student, teacher in counts]


@pytest.mark.parametrize("counts", [(0, 1), (1, 0), (0, 3), (0, 40), (4, 12)])
def test_a_lost_student_is_suspended_within_a_minute(counts):
    states = audited([counts] * 30)
    calm = [state.doubtful_audits for state in states if not state.suspended]
    assert len(calm) >= 2 and sum(AUDIT_SECONDS[min(urgency, 2)] for urgency in [0, *calm]) < 50


@pytest.mark.parametrize("objects", [1, 3, 10])
def test_a_day_of_the_usual_mistakes_suspends_nobody(objects):
    found = np.random.default_rng(objects).binomial(objects, 0.85, 2000)
    assert not any(state.suspended for state in audited((each, objects) for each in found))


@pytest.mark.parametrize(("student", "teacher", "suspended"), [(9, 0, False), (9, 1, False), (0, 2, True)])
def test_a_teacher_that_sees_only_motion_objects_only_to_what_is_missed(student, teacher, suspended):
    state = FRESH
    for _ in range(20):
        state = judge(state, crowd(student), crowd(teacher), USUAL, teacher_sees_only_motion=True)
    assert state.suspended == suspended


def test_it_is_resumed_by_agreement_and_not_by_an_empty_scene():
    suspended = audited([(0, 5)] * 3)[-1]
    assert suspended.suspended and audited([(0, 0)] * 50, suspended)[-1].suspended
    assert [state.suspended for state in audited([(9, 9)] * 6, suspended)] == [True] * 5 + [False]


@given(st.integers(0, 50), st.integers(0, 50))
def test_one_audit_never_suspends_and_recordings_count_on_that(student, teacher):
    (state,) = audited([(student, teacher)])
    assert not state.suspended and state.doubtful_audits == bool(state.shortfall)


@pytest.mark.parametrize(("live", "delay"), [(False, 0), (False, 7), (True, 0), (True, 4)])
def test_the_tracker_hears_audits_early_or_late(live, delay):
    messages = []
    for number in range(30 + delay):
        if number >= delay and (number - delay) % 5 == 0:
            messages.append(replace(crowd(9, number - delay), audit=True))
        if number < 30:
            sent = frame(number)
            if number % 5 == 0:
                messages.append(result(number))
                audit = Audit(RequestId(1, number), None, False, USUAL)
                sent.frames[0] = replace(sent.frames[0], student="d", audit=audit)
            messages.append(sent)
    frames, events, inbox = play(messages, live, crashes=() if live else range(100))
    assert [each.frame for each in frames] == list(range(30)) and not inbox
    assert [event.type for event in events].count("student_suspended") == 1


def test_a_recording_waits_for_a_verdict_only_once_that_could_matter():
    schedule = AuditSchedule()
    assert schedule.is_due("d", 0) and not schedule.needs_verdict(0)
    schedule.open_audit("d", Teacher("t", USUAL), RequestId(1, 0), pts=0)
    assert not schedule.needs_verdict(6.9) and schedule.needs_verdict(7)
    (doubted,) = audited([(0, 5)])
    assert not schedule.take_verdict(doubted, published_frame=-1) and not schedule.is_due("d", 7)
    assert schedule.take_verdict(doubted, published_frame=0) and schedule.is_due("d", 7)
    schedule.open_audit("d", Teacher("t", USUAL), RequestId(1, 70), pts=7)
    assert schedule.needs_verdict(7.1)
