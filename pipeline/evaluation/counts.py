"""Compares the counts of lines and zones with those of the labelled tracks, under a camera's own rules."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from msgspec import Struct

from tracklane.engines.boxes import Floats, to_centred
from tracklane.engines.manifest import Size
from tracklane.pipeline.analytics.counter import Counter, CounterState, CountEvent
from tracklane.pipeline.analytics.filters import DetectionFilter
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.status import Counts
from tracklane.pipeline.evaluation.ground_truth import GroundTruth
from tracklane.pipeline.evaluation.metrics import corners_of, rows_by_frame

_ENTERED = "entered"


class CountComparison(Struct):
    """One count, from the labels and from the video: a line's in one direction, or a zone's entries."""

    name: str
    direction: str
    """`in` or `out` for a line, and `entered` for a zone."""
    labelled: int
    counted: int
    error: int
    """`counted` less `labelled`."""


def compare_counts(
    shapes: Shapes, labelled: Iterable[CountEvent], counted: Iterable[EventMessage]
) -> list[CountComparison]:
    """Returns a comparison for each direction of each line, and then for each zone."""
    right, found = _totals(labelled), _totals(counted)
    keys = [(name, direction) for name in shapes.lines for direction in ("in", "out")]
    keys += [(name, _ENTERED) for name in shapes.zones]
    return [CountComparison(*key, right[key], found[key], found[key] - right[key]) for key in keys]


def count_labels(
    truth: GroundTruth, camera: Camera, size: Size, aspect: float, times: Floats, span: range
) -> Iterator[CountEvent]:
    """Yields the events of the scored labels, by the rules that the camera counts its own tracks by.

    The labels are in the pixels of a picture of `size`, whose true width over its height is `aspect`.
    `times` has the seconds at which each frame of the video is shown, and `span` those that are labelled.
    """
    truth = truth[truth.scored & (truth.rows[:, 0] <= len(times))]
    frames = np.unique(truth.rows[:, 0])
    boxes = _centred_fractions(truth, size)
    ids = truth.rows[:, 1].astype(np.int64)
    boxes_left = collections.Counter(ids.tolist())
    begun: set[int] = set()
    counter = Counter(camera.all_shapes, Counts(), {}, CounterState(), camera.options.anchor == "centre")
    for frame, rows in zip(frames, rows_by_frame(truth.rows, frames), strict=True):
        for row in rows:
            if (track := int(ids[row])) not in begun:
                begun.add(track)
                counter.begin(track, str(truth.names[row]))
        events = counter.observe(ids[rows], boxes[rows], aspect, times[int(frame) - 1])
        # Where the labels begin or end in mid-video, the objects do not.
        if frame != span.start or span.start <= span.step:
            yield from events
        if frame == span[-1] and frame + span.step <= len(times):
            return
        for track in ids[rows].tolist():
            boxes_left[track] -= 1
            if not boxes_left[track]:
                yield from counter.end(track)


def without_masked(truth: GroundTruth, camera: Camera, size: Size) -> GroundTruth:
    """Makes distractors of the labels in the camera's ignored regions, where it is to find nothing."""
    masks = DetectionFilter(camera.options, camera.all_shapes.ignore)
    masked = truth.scored & masks.is_masked(_centred_fractions(truth, size))
    return replace(truth, scored=truth.scored & ~masked, distractors=truth.distractors | masked)


def _centred_fractions(truth: GroundTruth, size: Size) -> Floats:
    return to_centred(corners_of(truth.rows) / np.tile(size[::-1], 2))


def _totals(events: Iterable[CountEvent | EventMessage]) -> collections.Counter[tuple[str | None, str]]:
    return collections.Counter(
        (event.name, event.direction or _ENTERED)
        for event in events
        if event.type in ("line_crossed", "zone_entered")
    )
