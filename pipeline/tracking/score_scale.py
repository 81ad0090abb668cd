"""Chooses the tracker's thresholds for stored detections, whose scores may be on any scale."""

import logging
import math
from typing import NamedTuple

from tracklane.engines.boxes import Floats
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Thresholds

log = logging.getLogger(__name__)

DEFAULT_WEAK = 0.1
DEFAULT_CONFIDENT = 0.6
_CERTAIN_SHARE = 0.25
"""The `certain` threshold lies this share of the way from a confident score to a perfect one."""


class ScoreScale(NamedTuple):
    """What the scores of a set of detections mean. All three values are on those detections' own scale."""

    weak: float = DEFAULT_WEAK
    """The lowest score that keeps a track going."""
    confident: float = DEFAULT_CONFIDENT
    """The lowest score that starts a track."""
    perfect: float = 1.0
    """The score that the tracker sees as 1."""

    @property
    def thresholds(self) -> Thresholds:
        """The tracker's thresholds for scores that have been divided by `perfect`."""
        certain = self.confident + _CERTAIN_SHARE * (self.perfect - self.confident)
        return Thresholds(
            weak=self.weak / self.perfect,
            confident=self.confident / self.perfect,
            certain=certain / self.perfect,
            nms_iou=1,
        )


def choose_score_scale(
    scores: Floats, file_name: str, confident: float | None = None, weak: float | None = None
) -> ScoreScale:
    """Returns the scale for a file's (N,) scores, given the user's `--confident` and `--weak`, if any.

    It refuses to guess for scores outside 0 to 1, and warns if no track could start.
    """
    lowest, highest = scores.min(initial=math.inf), scores.max(initial=-math.inf)
    if confident is None:
        if lowest < 0 or highest > 1:
            raise UserError(
                f"The scores in {file_name} run from {lowest:g} to {highest:g}, not from 0 to 1. "
                "Say with --confident which score starts a track."
            )
        confident = DEFAULT_CONFIDENT
    perfect = confident / DEFAULT_CONFIDENT if confident >= 1 else 1.0
    if weak is None:
        weak = min(DEFAULT_WEAK * perfect, confident)
    if weak > confident:
        raise UserError(f"--weak {weak:g} is above --confident {confident:g}.")
    if len(scores) == 0:
        log.warning("%s holds no detections.", file_name)
    elif highest < confident:
        log.warning("No score reaches %g, so no track starts. Give a lower --confident.", confident)
    return ScoreScale(weak=weak, confident=confident, perfect=perfect)
