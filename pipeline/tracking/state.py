"""The tracker's state as it is stored. Columns go by name, so one that is added later starts as zeros."""

import numpy as np
from msgspec import Struct

from tracklane.pipeline.tracking.records import CAMERA, TRACK, Records

_STORED = [name for name in TRACK.names or () if name != "kind"]


class TrackerState(Struct):
    next_id: int
    labels: list[str]
    columns: dict[str, bytes]
    """The other fields of the tracks, each as a little-endian array."""
    camera: bytes = bytes(CAMERA.itemsize)


def to_columns(tracks: Records) -> dict[str, bytes]:
    return {name: tracks[name].tobytes() for name in _STORED}


def from_columns(columns: dict[str, bytes], count: int) -> Records:
    """Without their kinds."""
    tracks = np.zeros(count, TRACK)
    for name, column in (_from_format_1(columns) if "centre_variance" in columns else columns).items():
        tracks[name] = np.frombuffer(column, TRACK[name])
    return tracks


def _from_format_1(columns: dict[str, bytes]) -> dict[str, bytes]:
    """There only the centre had a velocity, and a variance was one number in squared box sizes."""

    def read(name: str, width: int = 1) -> Records:
        return np.frombuffer(columns[name], "<f8").reshape(-1, width)

    squares = read("box", 4)[:, 2:] ** 2
    nothing = np.zeros_like(squares)
    centres_and_sizes = {
        "velocity": (read("velocity", 2), nothing),
        "variance": (read("centre_variance") * squares, read("size_variance") * squares),
        "covariance": (read("cross_covariance") * squares, nothing),
        "velocity_variance": (read("velocity_variance") * squares, nothing),
    }
    kept = {name: column for name, column in columns.items() if name in _STORED}
    return kept | {name: np.hstack(halves).tobytes() for name, halves in centres_and_sizes.items()}
