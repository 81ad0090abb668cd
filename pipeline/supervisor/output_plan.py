"""Works out what an outputs worker is to do, from a command's options and its configuration file."""

from pathlib import Path

from msgspec.structs import replace

from tracklane.pipeline.config.file import Config
from tracklane.pipeline.domain.outputs import OutputSettings, history_location


def output_settings(config: Config, history: str | None, out: Path | None, state_dir: Path) -> OutputSettings:
    """`history` and `out` are the options of those names, which win over the file."""
    return OutputSettings(
        folder=str((out or state_dir).expanduser().absolute()),
        out=str(out.absolute()) if out else None,
        files=config.files,
        history=replace(config.history, url=history_location(history)) if history else config.history,
        evidence=config.evidence,
        alerts=config.alerts,
    )
