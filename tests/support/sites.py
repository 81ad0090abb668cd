"""Short videos of real sites, with their right counts.

The counts of `feet-cut-off` follow from TUD-Campus's labels, which leave out one half-hidden person's
crossing. The others are model-labelled.
"""

import collections
from typing import NamedTuple

import tracklane
from tests.support.servers import ffmpeg

VEHICLES, PEOPLE = ("car", "truck", "bus"), ("person",)
_H264 = "-c:v libx264 -preset veryfast -bf 0 -g 50 -sc_threshold 0 -pix_fmt yuv420p -crf 20"
_HALF_WAY, _NEARER = [[0, 0.5], [0.5, 0.5]], [[0.1, 0.66], [0.6, 0.66]]


class Site(NamedTuple):
    video: str
    encoding: str
    """The options with which FFmpeg makes this site's video from that one. Empty to use it as it is."""
    classes: tuple[str, ...]
    shapes: dict
    right: dict
    """The count of each shape and direction. A zone's entries have no direction."""


SITES = {
    "junction": Site(
        "junction",
        "",
        VEHICLES,
        {"lines": {"half-way": _HALF_WAY, "nearer": _NEARER}},
        {("half-way", "out"): 6, ("nearer", "out"): 6},
    ),
    "junction-4fps": Site(
        "junction",
        f"-vf fps=4 {_H264}",
        VEHICLES,
        {"lines": {"half-way": _HALF_WAY}},
        {("half-way", "out"): 6},
    ),
    "feet-cut-off": Site(
        "TUD-Campus",
        f"-vf crop=640:300:0:0 {_H264}",
        PEOPLE,
        {"lines": {"middle": [[0.5, 0], [0.5, 0.99]]}},
        {("middle", "in"): 1, ("middle", "out"): 4},
    ),
    "doorway": Site(
        "one-by-one-person-detection",
        "-c:v libx264 -g 20 -profile:v baseline -preset veryfast",
        PEOPLE,
        {"zones": {"floor": [[0.4, 0.6], [0.75, 0.6], [0.75, 1], [0.4, 1]]}},
        {("floor", None): 6},
    ),
    "from-above": Site(
        "car-detection",
        "",
        VEHICLES,
        {"lines": {"middle": [[0, 0.5], [1, 0.5]]}},
        {("middle", "in"): 2, ("middle", "out"): 2},
    ),
}


def video_of(site, data, folder):
    original = data / f"video/{site.video}.mp4"
    if not site.encoding:
        return original
    made = folder / "site.mp4"
    ffmpeg("-i", original, "-an", *site.encoding.split(), made)
    return made


def count(site, video, model):
    """Returns the counts of a site's video, in the form of `Site.right`."""
    classes = None if model == "motion" else site.classes
    results = tracklane.track(video, model=model, classes=classes, **site.shapes)
    events = (event for result in results for event in result.events)
    counted = (event for event in events if event.type in ("line_crossed", "zone_entered"))
    return dict(collections.Counter((event.name, event.direction) for event in counted))
