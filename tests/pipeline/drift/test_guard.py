import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.pipeline.processor.test_synchronizer import answer, frame, play
from tests.support.patches import THRESHOLDS
from tracklane.engines.detections import Detections
from tracklane.pipeline.domain.stage_messages import Audit, InferenceResult, QueueEntry, RequestId
from tracklane.pipeline.domain.status import GuardState
from tracklane.pipeline.drift.guard import judge
from tracklane.pipeline.stages.decoder.routing import AUDIT_SECONDS

USUAL, FRESH = 0.9, GuardState("d", 0)


def crowd(count, request_id=RequestId(1, 0)):  # noqa: B008
    boxes = [[n / 100, 0, (n + 1) / 100, 0.5] for n in range(count)]
    return InferenceResult.of(
        request_id, "m", THRESHOLDS, Detections.of(boxes, [0.9] * count, ["red"] * count)
    )


def audited(counts, state=FRESH):
    """The state after each audit, in which the student and the teacher found so many."""
    return [state := judge(state, crowd(student), crowd(teacher), USUAL) for student, teacher in counts]


@pytest.mark.parametrize("counts", [(0, 1), (1, 0), (0, 3), (0, 40), (4, 12)])
def test_a_lost_student_is_suspended_within_a_minute(counts):
    states = audited([counts] * 30)
    calm = [state.hurry for state in states if not state.suspended]
    assert len(calm) >= 2 and sum(AUDIT_SECONDS[min(hurry, 2)] for hurry in [0, *calm]) < 50


@pytest.mark.parametrize("objects", [1, 3, 10])
def test_a_day_of_the_usual_mistakes_suspends_nobody(objects):
    found = np.random.default_rng(objects).binomial(objects, 0.85, 2000)
    assert not any(state.suspended for state in audited((each, objects) for each in found))


def test_it_is_resumed_by_agreement_and_not_by_an_empty_scene():
    suspended = audited([(0, 5)] * 3)[-1]
    assert suspended.suspended and audited([(0, 0)] * 50, suspended)[-1].suspended
    assert [state.suspended for state in audited([(9, 9)] * 6, suspended)] == [True] * 5 + [False]


@given(st.integers(0, 50), st.integers(0, 50))
def test_one_audit_never_suspends_and_recordings_count_on_that(student, teacher):
    (state,) = audited([(student, teacher)])
    assert not state.suspended and state.hurry == bool(state.doubt)


@pytest.mark.parametrize(("live", "delay"), [(False, 0), (False, 7), (True, 0), (True, 4)])
def test_the_tracker_hears_audits_early_or_late(live, delay):
    messages = []
    for number in range(30 + delay):
        if number >= delay and not (number - delay) % 5:
            messages.append(crowd(9, (-1, number - delay)))
        if number < 30:
            messages += [answer(number)] * (not number % 5) + [sent := frame(number)]
            if sent.notes[0].request_id:
                audit = Audit((-1, number), QueueEntry("q", b"1-0", "p"), False, USUAL)
                sent.notes[0] = replace(sent.notes[0], student="d", audit=audit)
    frames, events, inbox = play(messages, live, crashes=() if live else range(100))
    assert [each["frame"] for each in frames] == list(range(30)) and not inbox
    assert [kind for kind, _ in events].count("student_suspended") == 1
