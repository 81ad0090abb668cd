"""Decides which blobs of change are far objects.

Judging travel takes a second and often fails in a crowd. So change beside a recent traveller is trusted, and
something new may get a crop on trial. Trials are rationed, which bounds what rain or reflections can cost.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracklane.engines.boxes import shared_area
from tracklane.pipeline.domain.far import FarState, Spot
from tracklane.pipeline.video.far.blobs import Blob, Change
from tracklane.pipeline.video.far.restless import RestlessMap
from tracklane.pipeline.video.far.travel import Thumbnail, Travel, judge_travel

_TRUST_SECONDS = 5.0
"""For how long change beside a traveller's spot is taken for that traveller."""
_RECHECK_SECONDS = 1.0
"""How much of that time passes before it is judged again."""
_DOUBT_SECONDS = 2.0
"""After this much of it, change without travel counts as being in vain."""
_SWAY_SECONDS = 1.0
"""A sign of swaying counts as this much change in vain, and a traveller makes up for as much."""
_BESIDE_HEIGHTS = 0.5
"""How near a blob is to the spot that it goes on from, in the heights of its object."""
_COMPANY_HEIGHTS = 8.0
"""Something that is this near to a known far object gets a trial beyond the ration."""
# The way that a traveller must come is shorter in such company, and longer where things sway or flicker.
_COMPANY_DEMAND = 0.7
_RESTLESS_DEMAND = 3.0
_TRIAL_SECONDS = 2.5
_SHORT_TRIAL_SECONDS = 1.3
_MAX_TRIALS = 2
_TRIAL_EARNED_SECONDS = 120.0
"""The time in which a camera earns another trial, if its last ones came to nothing."""


class Spotter:
    """Turns one camera's blobs into spots."""

    def __init__(self, state: FarState) -> None:
        self.trials_used = state.trials_used
        self.restless = RestlessMap(state.restless_cells)

    def spot(
        self,
        blobs: Sequence[Blob],
        change: Change,
        history: Sequence[Thumbnail],
        known: Sequence[Spot],
        beside_near: bool,
    ) -> list[Spot]:
        """Returns a spot for each blob that travels, goes on from a trusted spot, or gets a trial.

        Args:
            blobs: The far blobs of `change`, largest first.
            change: How the last thumbnail of `history` differs from the one before.
            history: The latest thumbnails, oldest first.
            known: The spots so far.
            beside_near: Whether near objects move too.
        """
        height, width = change.mask.shape
        seconds = history[-1].pts - history[-2].pts
        trusted = [each for each in known if each.trust > 0]
        proven = [each for each in known if not each.on_trial]
        spots, hopefuls, in_vain = [], [], []
        for blob in blobs:
            box = blob.left / width, blob.top / height, blob.right / width, blob.bottom / height
            spot = Spot(box, blob.object_height / height)
            beside = _near(spot, trusted, width / height, _BESIDE_HEIGHTS)
            parent = max(beside, key=lambda each: (not each.on_trial, each.trust), default=None)
            if parent and not parent.on_trial and parent.trust > _TRUST_SECONDS - _RECHECK_SECONDS:
                spots.append(replace(spot, trust=parent.trust))
                continue
            is_restless = self.restless.covers(box)
            has_company = bool(_near(spot, proven, width / height, _COMPANY_HEIGHTS))
            demand = _RESTLESS_DEMAND if is_restless else _COMPANY_DEMAND if has_company else 1.0
            # A near object's reflections and shadows break into pieces, of which one may seem to go far.
            quorum = 2 if beside_near and not has_company else 1
            travel = judge_travel(blob, change, history, demand, quorum)
            if travel is Travel.CERTAIN:
                spots.append(replace(spot, trust=_TRUST_SECONDS))
                self.restless.add(box, -_SWAY_SECONDS)
                if parent and parent.on_trial:
                    self.trials_used -= 1
                continue
            if parent and not (is_restless and travel is Travel.SWAYS):
                spots.append(replace(spot, trust=parent.trust, on_trial=parent.on_trial))
            elif travel is Travel.POSSIBLE and has_company:
                spots.append(replace(spot, trust=_TRIAL_SECONDS, on_trial=True))
            elif travel is Travel.POSSIBLE:
                hopefuls.append(spot)
            if travel is Travel.SWAYS:
                self.restless.add(box, _SWAY_SECONDS)
            elif not parent or parent.on_trial or parent.trust < _TRUST_SECONDS - _DOUBT_SECONDS:
                in_vain.append(box)
        self.restless.update(in_vain, seconds)
        self.trials_used = max(0.0, self.trials_used - seconds / _TRIAL_EARNED_SECONDS)
        return spots + self._try(hopefuls, beside_near)

    def _try(self, hopefuls: list[Spot], beside_near: bool) -> list[Spot]:
        """Starts a trial if one is left, and returns the spots that are in it."""
        # Small change beside near objects is mostly their shadows and reflections, so it gets less.
        if not hopefuls or self.trials_used > (0 if beside_near else _MAX_TRIALS - 1):
            return []
        self.trials_used += 1
        if beside_near:
            return [replace(hopefuls[0], trust=_SHORT_TRIAL_SECONDS, on_trial=True)]
        return [replace(spot, trust=_TRIAL_SECONDS, on_trial=True) for spot in hopefuls]


def _near(spot: Spot, others: Sequence[Spot], aspect: float, heights: float) -> list[Spot]:
    """Returns those of `others` that are within so many of a spot's object heights from it."""
    around = spot.box + heights * spot.object_height * np.array([-1 / aspect, -1, 1 / aspect, 1])
    overlaps = shared_area(around, np.reshape([each.box for each in others], (-1, 4)))
    return [others[row] for row in np.flatnonzero(overlaps).tolist()]
