"""All that is known of one camera's stillness: from its pictures, its packets, and how the two compare."""

import math
from typing import NamedTuple

from tracklane.pipeline.domain.stillness import StillDecoding
from tracklane.pipeline.video.frames import DecodedPicture
from tracklane.pipeline.video.still.pixels import StillnessWatch
from tracklane.pipeline.video.still.sizes import SizeWatch
from tracklane.pipeline.video.still.trust import Trust

_VERDICT_SECONDS = 8.0
"""When a still scene has been decoded whole for this long, the cause is reported."""
_UNSTAMPED_STEP_SECONDS = 0.04


class PacketFacts(NamedTuple):
    """What can be known of a picture without decoding it."""

    size: int
    kind: int
    """How many packets came before this one and are shown after it. That tells B-frames' levels apart."""
    stamp: float


class StillScene:
    """Decides whether a camera's scene is still, and whether its packets can be relied on to show a change.

    Only the video decides, so every run over a recording decides the same.
    """

    def __init__(self, may_skip: bool = True) -> None:
        self._may_skip = may_skip
        self.is_viewed = False
        """Set this while a person looks at the pictures. All are then decoded, so that a clock runs."""
        self.keyframes_suit = False
        """Whether the stream has keyframes at which decoding can start, and not too few or too many."""
        self.decoding = StillDecoding.UNKNOWN
        self.restart()

    def restart(self, picture: DecodedPicture | None = None, changes_owed: int = 0) -> None:
        """Forgets all but `Trust.changes_owed`, and goes on from `picture`."""
        self.trust = Trust(changes_owed)
        self._pixels = StillnessWatch()
        self._sizes: SizeWatch | None = None
        self._seconds = 0.0
        self._unanswered_alarm = False
        self._decoded_since = math.inf
        """Since when the scene has been still, and yet no frame was skipped."""
        if picture:
            self.see(picture, alarm=None)

    @property
    def may_skip(self) -> bool:
        return self._may_skip and not self.is_viewed

    @property
    def is_still(self) -> bool:
        return self._pixels.is_still

    @property
    def is_skippable(self) -> bool:
        """Whether the next packets need not be decoded, for as long as they raise no alarm."""
        return self.is_still and self.may_skip and self._sizes_show_change and not self.trust.changes_owed

    def is_alarming(self, packet: PacketFacts) -> bool:
        """Takes each packet but the keyframes once, in the order shown. Returns if it may hold a change."""
        if not self._sizes:
            return True
        return self._sizes.is_alarming(*packet, self._pixels.is_calm, self._pixels.has_clock)

    def see(self, picture: DecodedPicture, alarm: bool | None) -> None:
        """Takes each decoded picture once, in order, with its packet's alarm. A keyframe's is None."""
        if picture.skipped:  # The next picture answers for it.
            self._unanswered_alarm |= bool(alarm)
            return
        alarm, self._unanswered_alarm = self._unanswered_alarm or alarm, False
        self._seconds = self._seconds + _UNSTAMPED_STEP_SECONDS if picture.stamp is None else picture.stamp
        if not self._sizes or self._sizes.picture != picture.stored:
            self._sizes = SizeWatch(picture.stored)
        could_skip = self.is_still and self._sizes_show_change
        if picture.damaged:
            self.disturb()
            return
        self._pixels.see(picture.image, self._seconds, urgent=could_skip and alarm is not False)
        self.trust.note(self._seconds, alarm, change_begins=could_skip and not self.is_still)
        self._note_decoded()

    def differs(self, picture: DecodedPicture) -> bool:
        """Returns whether a picture shows a change, without taking note of it."""
        return picture.damaged or self._pixels.differs(picture.image)

    def disturb(self) -> None:
        """Ends the stillness, because frames were lost or another stream begins."""
        self._pixels.disturb()

    def note_skipped(self) -> None:
        """Records that packets went undecoded up to a keyframe."""
        self.decoding, self._decoded_since = StillDecoding.SKIPPED, math.inf

    @property
    def _sizes_show_change(self) -> bool:
        return self._sizes is not None and self._sizes.can_show_change

    def _note_decoded(self) -> None:
        """Finds the cause, if a still scene has been decoded whole for a while."""
        is_wasted = self.is_still and self.may_skip
        self._decoded_since = min(self._decoded_since, self._seconds) if is_wasted else math.inf
        if self._seconds - self._decoded_since < _VERDICT_SECONDS:
            return
        self._decoded_since = math.inf
        if self.trust.changes_owed:
            self.decoding = StillDecoding.MISSED
        else:
            self.decoding = StillDecoding.NOISY if self.keyframes_suit else StillDecoding.KEYFRAMES
