"""The tracker's state as checkpoints store it.

Tracks are stored as named columns, so a field that is added later starts as zeros in an old checkpoint.
"""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tracklane.pipeline.tracking.records import EGO_MOTION, TRACK, Records

_STORED_NAMES = {
    "hits": "matches",
    "time_since_hit": "unseen",
    "time_lost": "missed",
    "occluded": "covered",
    "time_stationary": "settled",
    "velocity_unknown": "fresh",
    "velocity_residual": "swerve",
    "truncation": "cut",
    "alt_offset": "detour",
    "alt_velocity": "detour_velocity",
}
"""The fields of `TRACK` whose columns are stored under another name. Stored names never change."""

# A class index means something only to one tracker, so labels are stored in its place.
_FIELD_OF_COLUMN = {
    _STORED_NAMES.get(field, field): field for field in TRACK.names or () if field != "class_index"
}


class TrackerState(Struct):
    """Everything that a tracker needs to continue where it stopped."""

    next_id: int
    labels: list[str]
    """The label of each track."""
    columns: dict[str, bytes]
    """The other fields of the tracks, each as a little-endian array."""
    camera: bytes = bytes(EGO_MOTION.itemsize)
    """One `EGO_MOTION` record."""
    classes: list[str] = []
    """The label of each class index, as the tracks' votes use them."""
    proven: list[str] = []
    """The labels that have been shown to be really in the scene. See `confirmation`."""
    has_updated: bool = False
    """Whether the tracker has had any detections."""


def to_columns(tracks: Records) -> dict[str, bytes]:
    """Returns the stored columns of an array of tracks."""
    return {column: tracks[field].tobytes() for column, field in _FIELD_OF_COLUMN.items()}


def from_columns(columns: dict[str, bytes], class_indices: NDArray[np.int64]) -> Records:
    """Returns tracks from their stored columns, and the index of each one's label."""
    if "centre_variance" in columns:
        columns = _upgrade_format_1(columns)
    tracks = np.zeros(len(class_indices), TRACK)
    tracks["class_index"] = class_indices
    for column, content in columns.items():
        field = _FIELD_OF_COLUMN[column]
        tracks[field] = np.frombuffer(content, TRACK[field])
    if "votes" not in columns:  # Before format 5, all of a track's detections were of its class.
        tracks["candidates"][:, 0] = class_indices
        tracks["votes"][:, 0] = 1
        tracks["steady_velocity"] = tracks["velocity"][:, :2]
    return tracks


def _upgrade_format_1(columns: dict[str, bytes]) -> dict[str, bytes]:
    """Converts columns of state format 1 to the current ones.

    In format 1 only the centre had a velocity, and each variance was one number in squared box sizes.
    """

    def read(name: str, width: int = 1) -> Records:
        return np.frombuffer(columns[name], "<f8").reshape(-1, width)

    squared_sizes = read("box", 4)[:, 2:] ** 2
    zeros = np.zeros_like(squared_sizes)
    centres_and_sizes = {
        "velocity": (read("velocity", 2), zeros),
        "variance": (read("centre_variance") * squared_sizes, read("size_variance") * squared_sizes),
        "covariance": (read("cross_covariance") * squared_sizes, zeros),
        "velocity_variance": (read("velocity_variance") * squared_sizes, zeros),
    }
    kept = {name: content for name, content in columns.items() if name in _FIELD_OF_COLUMN}
    return kept | {name: np.hstack(halves).tobytes() for name, halves in centres_and_sizes.items()}
