"""The options by which the commands that read a history choose its times, and find it."""

from pathlib import Path

import click
from click.core import ParameterSource

from tracklane.pipeline.domain.outputs import history_location
from tracklane.pipeline.domain.time_zones import parse_time_zone

cameras = click.option(
    "--camera", "names", multiple=True, metavar="NAME", help="Only this camera. May be repeated."
)
zone = click.option(
    "--tz",
    "zone",
    type=parse_time_zone,
    metavar="ZONE",
    help="Such as Europe/Paris.  [default: this machine's]",
)
since = click.option(
    "--since", metavar="TIME", help="From this on: a day or time, today, yesterday, 7d or 12h."
)
until = click.option("--until", metavar="TIME", help="Up to this, but without it.")


def named_history(history: str | None, config: Path | None, has_paths: bool) -> str | None:
    """Returns the location that `--history` or `--config` gives, which may be `OFF`.

    A folder or file among the arguments overrides the environment's history.
    """
    if (
        has_paths
        and click.get_current_context().get_parameter_source("history") is ParameterSource.ENVIRONMENT
    ):
        history = None
    if config and not history:
        from tracklane.pipeline.config.file import load_config  # noqa: PLC0415  (It is slow to import.)

        return load_config(config).history.url
    return history_location(history) if history else None
