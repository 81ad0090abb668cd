"""The `tracklane` command: its list of subcommands, and how errors and log messages reach the user."""

import functools
import logging
import pkgutil
import sys
from typing import Any

import click

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.redaction import hide_secrets, redact, secret_spans

# Each command's module and function, and its line in `--help`. A module is imported only when one of its
# commands is called, so that no command waits for the libraries of another.
COMMANDS = {
    "alert": ("alert:alert", "Send a test alert to the destinations of a rule."),
    "build": ("training:build", "Compile MODEL's engines ahead of time, and check them."),
    "camera": ("cameras:camera", "Add, remove and list cameras, while the pipeline runs."),
    "config": ("config:config", "Write out what is running, or bring it in line with a file."),
    "crops": ("crops:crops", "Export each track's best crops, in folders of those that look alike."),
    "demo": ("run:demo", "Track a street scene, played as a live camera."),
    "detect": ("detect:detect", "Detect objects in images, or in one frame of a video or camera."),
    "doctor": ("doctor:doctor", "Show what is installed and what would be used."),
    "eval": ("evaluate:evaluate", "Measure MODEL on labelled images, or on a labelled video."),
    "find": ("find:find", "List the tracks that look most like PICTURE."),
    "model": ("model:model", "Replace a model while the pipeline runs."),
    "models": ("models:models", "List the models that --model knows by name."),
    "report": ("report:report", "Print the counts of lines and zones for each interval."),
    "run": ("run:run", "Track objects in cameras and video files."),
    "specialise": ("training:specialise", "Make a small, fast model for one fixed camera."),
    "stage": ("stage:stage", "Run one worker of one stage."),
    "status": ("status:status", "Show how each camera and worker is doing."),
    "tail": ("tail:tail", "Print results as they are published, as JSON lines."),
    "track": ("track:track", "Track stored detections."),
    "train": ("training:train", "Train a detector, a classifier or an embedder."),
}


@functools.cache
def _arguments_with_passwords() -> list[str]:
    return [argument for argument in sys.argv if secret_spans(argument)]


def _hide_passwords_from_process_list() -> None:
    """Redacts this process's arguments, which every user of the machine can read."""
    if _arguments_with_passwords():
        # Few commands need it, and `--help` must stay instant.
        from setproctitle import setproctitle  # noqa: PLC0415

        setproctitle(" ".join(map(redact, sys.orig_argv)))


class _Commands(click.Group):
    """The top-level group, which loads its commands on demand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        location, _summary = COMMANDS[cmd_name]
        command: click.Command = pkgutil.resolve_name(f"{__name__}.{location}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a command. An error that the user can mend becomes one message, with no usage or traceback."""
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
            # The Redis client is slow to import, and `--help` must stay instant.
            from tracklane.pipeline.transport.connection import REDIS_ERRORS  # noqa: PLC0415

            if not isinstance(error, REDIS_ERRORS):
                raise
            message, code = f"Redis failed: {error}", 1
        click.echo(f"Error: {hide_secrets(message, _arguments_with_passwords())}", err=True)
        sys.exit(code)


class _RedactingHandler(logging.Handler):
    """Prints log messages to standard error, with passwords hidden."""

    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a live display redirects standard error while it is up.
        print(hide_secrets(self.format(record), _arguments_with_passwords()), file=sys.stderr, flush=True)


@click.group("tracklane", cls=_Commands)
@click.help_option("-h", "--help")
@click.version_option(package_name="tracklane")
def main() -> None:
    """Point it at cameras, read tracked objects from Redis.

    \b
    tracklane demo
    tracklane run door=rtsp://camera.example/stream1 --classes person
    tracklane run clip.mp4 --out results
    """
    logger = logging.getLogger("tracklane")
    logger.setLevel(logging.INFO)
    logger.handlers = [_RedactingHandler()]
    logger.propagate = False
