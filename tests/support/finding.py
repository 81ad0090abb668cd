"""The labelled people of the shared videos, as crops to be found again."""

from collections import defaultdict
from typing import NamedTuple

import av
import numpy as np

from tracklane.training.embedder.ranking import compare, query_and_gallery

MIN_VISIBILITY = 0.5
MIN_BOXES = 30


class Person(NamedTuple):
    id: int
    queries: list
    gallery: list
    early: list
    """Crops from all along the first two thirds."""
    early_frames: tuple
    last_third: np.ndarray
    """All of the person's labels from the start of the last third, however hidden."""


def read_people(video, early_crops=0):
    """Returns a `Person` for each ID with enough boxes in which the labels do not call it half hidden."""
    rows = np.loadtxt(video.with_suffix(".gt.txt"), delimiter=",")
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    rows = rows[rows[:, 6] != 0]
    has_visibility = rows.shape[1] == 9  # MOT15's labels have ten columns, and none.
    people, wanted = [], defaultdict(list)
    for identity in np.unique(rows[:, 1]):
        own = rows[rows[:, 1] == identity]
        seen = own[own[:, 8] >= MIN_VISIBILITY] if has_visibility else own
        if len(seen) >= MIN_BOXES:
            early, late = np.split(seen, [-(len(seen) // 3)])
            frames = int(early[0, 0]), int(early[-1, 0])
            person = Person(int(identity), [], [], [], frames, own[own[:, 0] >= late[0, 0]])
            people.append(person)
            spread = early[np.unique(np.linspace(0, len(early) - 1, early_crops).astype(int))]
            parts = person.queries, person.gallery, person.early
            for crops, chosen in zip(parts, (*query_and_gallery(seen), spread), strict=True):
                for row in chosen:
                    wanted[row[0]].append((crops, row[2:6]))
    with av.open(video) as container:
        for number, frame in enumerate(container.decode(video=0), 1):
            if number in wanted:
                picture = frame.to_ndarray(format="rgb24")
                for crops, (x, y, width, height) in wanted[number]:
                    left, top, right, bottom = (max(0, int(each)) for each in (x, y, x + width, y + height))
                    crops.append(picture[top:bottom, left:right].copy())
    return people


def likenesses_of(people, describe):
    return compare([each.queries for each in people], [each.gallery for each in people], describe)


def each_of(describe):
    """Turns a function of one crop into one of a list of crops."""
    return lambda *columns: np.array(list(map(describe, *columns)))
