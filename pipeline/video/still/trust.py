"""Keeps score of whether a camera's packets have shown the changes that its pictures did."""

_LATE_SECONDS = 0.3
"""An alarm shows a change if it comes at most this long after it."""
_CHANGES_TO_REGAIN = 5
"""After the packets have missed a change, they must show this many in a row."""


class Trust:
    """Whether a camera has earned the skipping of its packets. One missed change takes that away."""

    def __init__(self, changes_owed: int = 0) -> None:
        self.changes_owed = changes_owed
        """How many more changes the packets must show before they are trusted again."""
        self._change: float | None = None
        """When a change began whose alarm may yet come."""

    def note(self, seconds: float, alarm: bool | None, change_begins: bool) -> None:
        """Takes a decoded picture's time, its packet's alarm, and whether it ended a stillness.

        `alarm` is None for a keyframe, which is always decoded and so says nothing about the other packets.
        """
        if change_begins:
            self._change = seconds
        if self._change is None:
            return
        if abs(seconds - self._change) > _LATE_SECONDS:
            self.changes_owed = _CHANGES_TO_REGAIN
        elif alarm:
            self.changes_owed = max(0, self.changes_owed - 1)
        elif alarm is not None:
            return
        self._change = None
