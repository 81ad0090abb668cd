"""Works out which seconds a camera has really been watched, from the frames that are published."""

from tracklane.pipeline.domain.journal import Span
from tracklane.pipeline.domain.stage_messages import FrameMeta
from tracklane.pipeline.domain.status import Published

_MIN_GAP_SECONDS, _MIN_GAP_INTERVALS = 1.0, 5
"""Video is missing if frames are further apart than both so many seconds and so many usual intervals."""
_LONGEST_INTERVAL_SECONDS = 60.0
"""What the first two frames may be apart, before the usual interval is known."""
_CLOCK_JUMP_SECONDS = 30.0
"""Frames may arrive in bursts, but if `time` and `pts` differ by this much then the clock has been set."""


class Coverage:
    """Collects the spans of time whose frames were all tracked. The one under way is kept in the status."""

    def __init__(self, published: Published) -> None:
        self.spans: list[Span] = []
        """Those that have been closed or cut off, until their user clears the list."""
        self._published = published

    @property
    def open_seconds(self) -> float:
        """The length of the span that is under way."""
        since = self._published.watched_since
        return 0.0 if since is None else self._published.position.time - since

    def add_frame(self, frame: FrameMeta, is_trusted: bool) -> None:
        """Takes note of a frame, before the published position moves on to it."""
        published, last = self._published, self._published.position
        step, usual = frame.pts - last.pts, published.frame_seconds
        longest = max(_MIN_GAP_SECONDS, _MIN_GAP_INTERVALS * usual) if usual else _LONGEST_INTERVAL_SECONDS
        if not is_trusted or step > longest or abs(frame.time - last.time - step) > _CLOCK_JUMP_SECONDS:
            self.close()
        if last.frame >= 0 and step > 0:
            # One gap is no new frame rate, but a slower rate must soon stop looking like gaps.
            published.frame_seconds = round(min(step, longest), 4)
        if is_trusted and published.watched_since is None:
            published.watched_since = frame.time

    def cut(self) -> None:
        """Adds the span that is under way to `spans`, as far as it has come. It carries on from there."""
        published = self._published
        if published.watched_since is not None and self.open_seconds > 0:
            self.spans.append(Span(published.watched_since, published.position.time))
            published.watched_since = published.position.time

    def close(self) -> None:
        """Ends the span that is under way, with the time for which its last frame was shown."""
        published = self._published
        if published.watched_since is not None:
            self.spans.append(
                Span(published.watched_since, published.position.time + published.frame_seconds)
            )
            published.watched_since = None
