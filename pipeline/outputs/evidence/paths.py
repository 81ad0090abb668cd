"""Says where an event's snapshot and clip are stored. A file that exists there is whole."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from tracklane.pipeline.domain.cameras import file_stem
from tracklane.pipeline.domain.messages import EventMessage

EVIDENCE_FOLDER = "evidence"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_SECONDS = 2.5e11
"""Dates end with the year 9999, and a wrong clock may say otherwise."""


def camera_folder(folder: Path, camera: str) -> Path:
    """Returns the folder with all of a camera's evidence. `folder` is `OutputSettings.folder`."""
    stem = file_stem(camera)
    return folder / EVIDENCE_FOLDER / (f"%2E{stem[1:]}" if stem.startswith(".") else stem)


def snapshot_path(folder: Path, camera: str, event: EventMessage) -> Path:
    """Returns `evidence/CAMERA/DATE/EVENT_ID.jpg` in `folder`, with the event's date in UTC."""
    return snapshot_path_at(folder, camera, event.time, event.event_id)


def snapshot_path_at(folder: Path, camera: str, time: float, event_id: str) -> Path:
    """Does as `snapshot_path`, for an event of which only the `time` and the ID are at hand."""
    date = (_EPOCH + timedelta(seconds=min(max(time, 0), _MAX_SECONDS))).date()
    return camera_folder(folder, camera) / date.isoformat() / f"{file_stem(event_id)}.jpg"


def clip_path(folder: Path, camera: str, event: EventMessage) -> Path:
    """Returns the path of an event's clip, which is beside its snapshot."""
    return snapshot_path(folder, camera, event).with_suffix(".mp4")
