"""Draws where a camera's tracks went, and finds a picture of its view to lay that over."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.pipeline.domain.paths import PLACE_STEPS, POINT_FIELDS
from tracklane.pipeline.outputs.evidence.paths import camera_folder

Picture = NDArray[np.uint8]

_CELLS = PLACE_STEPS + 1
_BLUR_CELLS = 2.0
_MAX_OPACITY = 0.8
_MAX_VIEW_SIDE = 1280


def density(paths: Sequence[bytes]) -> NDArray[np.float64]:
    """Returns how much path lies in each cell of a square grid over the picture, by row and column."""
    points = np.frombuffer(b"".join(paths), np.dtype(POINT_FIELDS))
    x, y = points["x"].astype(np.float32), points["y"].astype(np.float32)
    lasts = np.cumsum([len(path) // points.itemsize for path in paths]) - 1
    across, down = np.diff(x, append=x[-1]), np.diff(y, append=y[-1])
    across[lasts] = down[lasts] = 0  # No segment joins one path to the next.
    steps = np.maximum(np.hypot(across, down) / _BLUR_CELLS, 1).astype(np.int32)
    along = (np.arange(steps.sum(), dtype=np.int32) - np.repeat(np.cumsum(steps) - steps, steps)).astype(
        np.float32
    )
    columns, rows = (
        np.rint(
            np.repeat(start, steps) + along * np.repeat((change / steps).astype(np.float32), steps)
        ).astype(np.int32)
        for start, change in ((x, across), (y, down))
    )
    return np.bincount(rows * _CELLS + columns, minlength=_CELLS**2).reshape(_CELLS, _CELLS).astype(float)


def heat_map(paths: Sequence[bytes]) -> Picture:
    """Returns a BGRA picture that is clear where no track went, and brightest where most did."""
    smooth = cv2.GaussianBlur(density(paths), (0, 0), _BLUR_CELLS)
    heat = np.sqrt(smooth / smooth.max())  # A rare route would not show beside a busy one.
    colours = cv2.applyColorMap((64 + 191 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
    opacity = 255 * _MAX_OPACITY * np.minimum(2.5 * heat, 1)
    return np.dstack([colours, opacity]).astype(np.uint8)


def heat_map_png(paths: Sequence[bytes]) -> bytes:
    return cv2.imencode(".png", heat_map(paths))[1].tobytes()


def read_view(path: Path) -> Picture | None:
    """Returns a file's picture, shrunk to suit a page, or None if the file is not a picture."""
    content = np.fromfile(path, np.uint8)
    if (picture := cv2.imdecode(content, cv2.IMREAD_COLOR) if len(content) else None) is None:
        return None
    if (scale := _MAX_VIEW_SIDE / max(picture.shape)) < 1:
        size = [max(1, round(scale * side)) for side in picture.shape[1::-1]]
        picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    return np.asarray(picture, np.uint8)


def newest_snapshot(folders: Iterable[Path], camera: str) -> Picture | None:
    """Returns the last snapshot that is stored as evidence of a camera, if there is any."""
    days = [day for folder in folders for day in camera_folder(folder, camera).glob("*/")]
    for day in sorted(days, key=lambda path: path.name, reverse=True):
        for path in sorted(day.glob("*.jpg"), reverse=True):
            try:
                if (view := read_view(path)) is not None:
                    return view
            except OSError:  # It may have been deleted since it was listed.
                continue
    return None


def data_url(picture: Picture) -> str:
    """Returns a picture as a URL that holds it: in PNG if it has an alpha channel, and otherwise in JPEG."""
    kind = "png" if picture.shape[2] == 4 else "jpeg"
    _, encoded = cv2.imencode(f".{kind}", picture, [cv2.IMWRITE_JPEG_QUALITY, 80] if kind == "jpeg" else [])
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"
