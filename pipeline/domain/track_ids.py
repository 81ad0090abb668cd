"""How a camera's tracks are numbered, and how their IDs are shortened for people to read.

An ID has at most 15 digits, which is all that a spreadsheet keeps. Its last five, the *short ID*, count the
camera's tracks and carry on across restarts. The digits before them are the time at which its tracker last
started, so that not even a Redis that has lost the count repeats an ID.
"""

ID_LIMIT = 10**15
SHORT_IDS = 10**5
"""How many short IDs there are. One comes round within an hour only above 27 new tracks a second."""

_EPOCH = 1_735_689_600
"""The start of 2025, in Unix seconds."""
_TICKS_PER_SECOND = 10
"""The resolution of the time in an ID. Its ten digits then come round after 31 years."""
_SHORT_IDS_PER_SECOND = 25
"""How fast the short ID at which a live camera starts moves on with the clock. It wraps in over an hour."""
_MAX_UNSAVED_TRACKS = 100
"""How many tracks may be in the last second or two of writes, which Redis loses when its machine fails."""


def short_id(track_id: int) -> int:
    """Returns the part of a track's ID that is shown in pictures and in the web view."""
    return track_id % SHORT_IDS


def first_id(now: float, saved_next_id: int | None, live: bool) -> int:
    """Returns the ID from which a tracker that starts at the Unix time `now` numbers a camera's new tracks.

    `saved_next_id` is where the camera's last tracker stopped, or None if Redis does not know. The result is
    never below it, whatever the clock says, unless it has the 16 digits of state format 4 and earlier.
    """
    if saved_next_id is None:
        # The count may have been lost only moments ago, so a live camera does not start from 1 again.
        saved_next_id = short_id(int(now * _SHORT_IDS_PER_SECOND)) if live else 1
    elif live:  # A recording's lost results are worked out again, and replace those that were published.
        saved_next_id += _MAX_UNSAVED_TRACKS
    ticks = int((now - _EPOCH) * _TICKS_PER_SECOND) % (ID_LIMIT // SHORT_IDS)
    by_clock = ticks * SHORT_IDS + short_id(saved_next_id)
    return max(by_clock, saved_next_id) if saved_next_id < ID_LIMIT else by_clock
