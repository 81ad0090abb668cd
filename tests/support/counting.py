"""Crossings in the labelled videos, by the counter and by plain geometry."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import av
import numpy as np

from tracklane.pipeline.analytics import counter
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.status import Counts

VIDEOS = ("MOT16-09", "MOT16-11-start", "PETS09-S2L1", "TUD-Campus")
LINES = {
    "left": ((0.25, 0), (0.25, 1)),
    "middle": ((0.5, 0), (0.5, 1)),
    "right": ((0.75, 1), (0.75, 0)),
    "short": ((0.4, 0.45), (0.4, 0.75)),
    "slanted": ((0.3, 0.2), (0.7, 1)),
    "across": ((0, 0.6), (1, 0.6)),
}


class Labels(NamedTuple):
    aspect: float
    tracks: dict
    """By ID and then frame, centred boxes as fractions."""


def read_labels(video):
    with av.open(video) as container:
        first = next(container.decode(video=0))
        width, height = first.width, first.height
    tracks = defaultdict(dict)
    for frame, identity, x, y, w, h, scored, *_ in np.loadtxt(video.with_suffix(".gt.txt"), delimiter=","):
        if scored:
            tracks[int(identity)][int(frame)] = np.array([x + w / 2, y + h / 2, w, h]) / ((width, height) * 2)
    return Labels(width / height, dict(sorted(tracks.items())))


def crossings_of(labels):
    """By track and line, the directions in order."""
    found = defaultdict(list)
    for identity, boxes in labels.tracks.items():
        counting = counter.Counter(Shapes(LINES), Counts(), {identity: "person"}, counter.CounterState())
        events = [
            event
            for frame, box in sorted(boxes.items())
            for event in counting.observe(np.array([identity]), box[None], labels.aspect, float(frame))
        ]
        for each in events + counting.end(identity):
            found[identity, each.name].append(each.direction)
    return found


def count_labelled(labels):
    return Counter((line, each) for (_, line), found in crossings_of(labels).items() for each in found)


def plain_crossings(labels):
    """By track and line: the direction of each step that cuts it, and how far the track then got from it.

    That is in sides of a square of the box's area.
    """
    found = defaultdict(list)
    for identity, boxes in labels.tracks.items():
        x, y, w, h = np.array([box for _, box in sorted(boxes.items())]).T
        sides = np.clip([x - w / 2, x + w / 2], 0, 1)
        feet = sides.mean(axis=0) * labels.aspect + 1j * np.minimum(y + h / 2, 1 - 1e-6)
        for name, points in LINES.items():
            start, end = (complex(px * labels.aspect, py) for px, py in points)
            local = (feet - start) / (end - start)  # The line runs from 0 to 1, and its right is above.
            away = abs(local - np.clip(local.real, 0, 1)) * abs(end - start) / np.sqrt(w * h * labels.aspect)
            cuts = [
                step + 1
                for step, (a, b) in enumerate(pairwise(local))
                if (a.imag > 0) != (b.imag > 0) and 0 <= (a + (b - a) * a.imag / (a.imag - b.imag)).real <= 1
            ]
            for cut, following in zip(cuts, [*cuts[1:], None], strict=False):
                found[identity, name].append(
                    ("in" if local[cut].imag > 0 else "out", away[cut:following].max())
                )
    return found
