"""Gathers what a camera's next commit adds to its journal."""

from tracklane.pipeline.domain.cameras import STATE_FORMAT, Camera
from tracklane.pipeline.domain.journal import JournalEntry, identified
from tracklane.pipeline.processor.result_builder import ResultBuilder
from tracklane.pipeline.transport.statuses import encode_stored

_SPAN_SECONDS = 5.0
"""How much video without any event may pass before the history hears that it was watched."""


class JournalWriter:
    """Builds the entries of one tracker's work on a camera."""

    def __init__(self, camera: Camera, skipped_numbers: tuple[int, int]) -> None:
        """`skipped_numbers` are the last event number that Redis has, and the first that we give."""
        self._camera = camera
        self._shapes = [shape_id for shape_id, _ in identified(camera.all_shapes)]
        self._entry = self._blank_entry(size=None)
        self._entry.geometry = camera.all_shapes if self._shapes else None
        self._entry.undone = None if camera.live else skipped_numbers

    def take_from(self, output: ResultBuilder) -> None:
        """Adds what has gathered in `output`. This changes the status, so call it before encoding that."""
        if output.events or output.coverage.open_seconds >= _SPAN_SECONDS:
            output.coverage.cut()
        self._entry.events += output.events
        self._entry.watched += output.coverage.spans
        self._entry.paths += output.paths
        self._entry.appearances += output.appearances
        if output.frames:
            self._entry.size = output.frames[-1].width, output.frames[-1].height

    def pending(self) -> bytes:
        """Returns the entry that is to be committed, which is empty if there is nothing to say."""
        entry = self._entry
        return (
            encode_stored(entry, compress=True) if entry.events or entry.watched or entry.appearances else b""
        )

    def clear(self) -> None:
        """Takes note that the pending entry has been committed."""
        self._entry = self._blank_entry(self._entry.size)

    def _blank_entry(self, size: tuple[int, int] | None) -> JournalEntry:
        camera = self._camera
        return JournalEntry(
            format=STATE_FORMAT,
            run=camera.run,
            live=camera.live,
            origin=None if camera.live else camera.origin,
            dated=camera.live or camera.start_time is not None,
            footage="" if camera.live else camera.footage,
            size=size,
            shapes=self._shapes,
        )
