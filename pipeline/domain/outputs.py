"""The settings of the outputs stage."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.alerts import AlertRule
from tracklane.pipeline.domain.evidence import EvidenceLimits, SnapshotFolder
from tracklane.pipeline.domain.redaction import URL, VARIABLE, looks_like_address, redact
from tracklane.pipeline.domain.sources import expand

HISTORY_FILE = "history.sqlite"
OFF = "off"
FILES = "files"
"""The name of the output that writes the JSON lines of `--out`."""
FINISH_SECONDS = 60.0
"""The longest that a stopping worker waits for its outputs."""

Days = Annotated[int, Meta(ge=1, le=100_000)]


class HistorySettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The `history` section of the configuration file."""

    url: Annotated[str, Meta(min_length=1, max_length=4096)] | None = None
    """A PostgreSQL URL, which may hold a password or `${VARIABLE}`, an SQLite file's path, or `OFF`."""
    keep_days: Days = 400
    """For how long events and tracks are kept."""
    keep_counts_days: Days = 3650
    """For how long counts and coverage are kept. It is never less than `keep_days`."""
    max_gb: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    """The size past which the oldest is deleted early. None takes the default for the kind of database."""


class FileSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The `files` section of the configuration file."""

    max_gb: Annotated[float, Meta(gt=0, le=1e6)] = 10.0
    """The size past which the oldest rotated parts of live cameras' files are deleted."""


class OutputSettings(Struct, frozen=True, kw_only=True):
    """All that an outputs worker is to do, besides what each camera's own settings say."""

    folder: str
    """Where it stores what has no other place: the `--out` folder, or else the state folder."""
    out: str | None = None
    """The `--out` folder."""
    files: FileSettings = FileSettings()
    since: int = 0
    """From when a camera's new files hold its results, in Unix microseconds on Redis's clock."""
    history: HistorySettings = HistorySettings()
    evidence: EvidenceLimits = EvidenceLimits()
    snapshots: SnapshotFolder | None = None
    alerts: tuple[AlertRule, ...] | None = None
    """None if there is no configuration file."""
    alerts_since: int = 0
    """When a run took up these `alerts`, in microseconds on Redis's clock. 0 in a fleet."""

    @property
    def history_location(self) -> str | None:
        """The history's URL or path, or None if none is kept."""
        return None if self.history.url == OFF else self.history.url or f"{self.folder}/{HISTORY_FILE}"


def history_location(text: str, folder: Path = Path()) -> str | None:
    """Returns a history's `url` as the user typed it in its standard form. A path starts from `folder`."""
    text = text.strip()
    if text.lower() in ("on", "yes", "true"):
        return None
    if text.lower() in (OFF, "no", "false", "none"):
        return OFF
    if text.lower().startswith("sqlite:///"):
        text = text[len("sqlite:///") :]
    elif text.lower().startswith(("postgres://", "postgresql://")) or VARIABLE.fullmatch(text):
        expand(text)  # Refuses a variable that is not set.
        return text
    elif text.lower().startswith(("postgres:", "postgresql:")) or URL.match(text) or looks_like_address(text):
        raise UserError(
            f"The history's URL {redact(text)!r} does not begin with postgresql://. For SQLite, give a path."
        )
    path = (folder / Path(text).expanduser()).absolute()
    return str(path / HISTORY_FILE if path.is_dir() else path)
