"""Judges a student by its teacher's audits, and decides which of the two serves the camera. Free of I/O.

Doubt grows while they agree less than they should, and shrinks while they agree more (a CUSUM test). So one
odd picture changes nothing, and a crowd that is missed counts sooner than one person.
"""

from msgspec.structs import replace

from tracklane.engines.comparison import compare
from tracklane.pipeline.domain.stage_messages import InferenceResult
from tracklane.pipeline.domain.status import GuardState

_SUSPENDING, _RESUMING = 0.8, 0.9
"""Of the agreement on the held-out footage."""
_MAX_DOUBT = 4.5
"""In objects. A student is suspended here, and resumed at 0."""
_MAX_GAINED, _MAX_LOST_WHILE_SUSPENDED = 1.5, 0.75
"""In one audit."""
_MEMORY = 0.8


def judge(
    state: GuardState, student: InferenceResult, teacher: InferenceResult, usual_agreement: float
) -> GuardState:
    """By their answers for one picture."""
    if student.set_aside or teacher.set_aside:
        return state
    found = compare(
        student.detections, student.thresholds.confident, teacher.detections, teacher.thresholds.confident
    )
    if not found.objects:  # An empty scene proves nothing.
        return replace(state, audits=state.audits + 1, hurry=0)
    bar = usual_agreement * (_RESUMING if state.suspended else _SUSPENDING)
    change = min(bar * found.objects - len(found.agreed), _MAX_GAINED)
    if state.suspended:
        change = max(change, -_MAX_LOST_WHILE_SUSPENDED)
    doubt = min(max(state.doubt + change, 0), _MAX_DOUBT)
    suspended = doubt > 0 if state.suspended else doubt == _MAX_DOUBT
    return replace(
        state,
        audits=state.audits + 1,
        doubt=doubt,
        suspended=suspended,
        hurry=state.hurry + 1 if doubt and not suspended else 0,
        agreed=_MEMORY * state.agreed + len(found.agreed),
        objects=_MEMORY * state.objects + found.objects,
    )
