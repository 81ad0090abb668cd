"""`tracklane alert`, which tries out the alerts of a configuration file."""

from pathlib import Path

import click

from tracklane.engines.errors import UserError, suggestion
from tracklane.pipeline.config.file import load_config
from tracklane.pipeline.domain.alerts import destinations_of
from tracklane.pipeline.outputs.alerts.opening import send_test
from tracklane.pipeline.outputs.alerts.sender import SendFailed


@click.group()
def alert() -> None:
    """Send a test alert to the destinations of a rule."""


@alert.command()
@click.argument("name", required=False)
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    required=True,
    metavar="FILE",
    help="The file with the rules.",
)
def test(name: str | None, config: Path) -> None:
    """Send an event of the type `test` to each destination of the rule NAME, or of every rule.

    The pipeline need not be running.
    """
    rules = {rule.name: rule for rule in load_config(config).alerts or ()}
    if not rules:
        raise UserError(f"{config} has no alerts.")
    if name is not None and name not in rules:
        hint = suggestion(name, rules) or f" It has: {', '.join(rules)}."
        raise UserError(f"{config} has no alert of that name.{hint}")
    failures = 0
    destinations = list(destinations_of([rules[name]] if name else rules.values()))
    for destination in destinations:
        try:
            send_test(destination)
            click.echo(f"The {destination.name} is delivered.")
        except SendFailed as failure:
            click.echo(f"The {destination.name} is not delivered: {failure}.")
            failures += 1
    if failures:
        raise UserError(f"{failures} of {len(destinations)} destinations did not take the test.")
