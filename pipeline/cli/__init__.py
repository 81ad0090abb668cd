"""The `tracklane` command. Commands import what they need when they run, so `--help` is instant."""

import functools
import logging
import sys
from typing import Any

import click

from engines.errors import UserError
from pipeline.cli.cameras import camera, status, tail
from pipeline.cli.detect import detect
from pipeline.cli.doctor import doctor
from pipeline.cli.models import model
from pipeline.cli.report import report
from pipeline.cli.run import demo, run
from pipeline.cli.settings import config
from pipeline.cli.stage import stage
from pipeline.cli.track import track
from pipeline.redaction import hide_secrets, redact, secret_spans


def _registered() -> Any:
    from importlib.metadata import entry_points

    return entry_points(group="tracklane.commands")


@functools.cache
def _arguments_with_passwords() -> list[str]:
    return [argument for argument in sys.argv if secret_spans(argument)]


def _hide_passwords_from_process_list() -> None:
    """Every user of the machine can read a process's arguments."""
    if _arguments_with_passwords():
        from setproctitle import setproctitle

        setproctitle(" ".join(map(redact, sys.orig_argv)))


class _Commands(click.Group):
    """Ours, and those that other packages, such as `training`, register as entry points."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *_registered().names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and cmd_name in (registered := _registered()).names:
            self.add_command(registered[cmd_name].load(), cmd_name)
        return super().get_command(ctx, cmd_name)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Every error that a user can mend leaves as one message, without usage text or a traceback."""
        kwargs["standalone_mode"] = False
        _hide_passwords_from_process_list()
        try:
            return super().main(*args, **kwargs)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            message, code = error.format_message(), error.exit_code
        except click.Abort:
            sys.exit(130)
        except (UserError, OSError) as error:
            message, code = str(error), 1
        except Exception as error:
            from pipeline.transport.connection import REDIS_ERRORS

            if not isinstance(error, REDIS_ERRORS):
                raise
            message, code = f"Redis failed: {error}", 1
        click.echo(f"Error: {hide_secrets(message, _arguments_with_passwords())}", err=True)
        sys.exit(code)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a live display redirects standard error while it is up.
        print(hide_secrets(self.format(record), _arguments_with_passwords()), file=sys.stderr, flush=True)


@click.group(
    "tracklane",
    cls=_Commands,
    commands=[demo, run, camera, config, model, status, tail, report, track, detect, doctor, stage],
)
@click.help_option("-h", "--help")
@click.version_option(package_name="tracklane")
def main() -> None:
    """Point it at cameras, read tracked objects from Redis.

    \b
    tracklane demo
    tracklane run door=rtsp://camera.example/stream1 --classes person
    tracklane run clip.mp4 --out results
    """
    for package in ("engines", "pipeline", "training"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.handlers, logger.propagate = [_Messages()], False
