"""Runs an importer in a child process, to keep torch's memory and the exporters' logs out of the parent.

This module holds both the parent's code and the child's. The child's arguments are IMPORTER SOURCE FOLDER,
and its standard input holds the hints. Its stdout lines that start with "note: " are for the user. The last
line of its stderr is the cause of a failure.
"""

import logging
import subprocess
import sys
from pathlib import Path

import msgspec

from tracklane.engines.bundle import write_manifest
from tracklane.engines.errors import MissingLibrary, UserError, needs_full_install
from tracklane.engines.importers import get_importer
from tracklane.engines.importers.hints import Hints
from tracklane.engines.zoo import FASTEST_MODEL

log = logging.getLogger(__name__)

_NOTE = "note: "


def run_importer(importer: str, source: str, folder: Path, hints: Hints) -> None:
    """Has `importer` write the bundle of `source` into the empty `folder`. Raises `UserError` if it fails."""
    command = [sys.executable, "-P", "-m", __name__, importer, source, str(folder)]
    child = subprocess.run(command, capture_output=True, text=True, input=msgspec.json.encode(hints).decode())
    if child.returncode != 0:
        cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        raise UserError(f"Cannot use the model {source}: {cause}")
    for line in child.stdout.splitlines():
        if line.startswith(_NOTE):
            log.info("%s", line.removeprefix(_NOTE))


def _main() -> None:
    """The child process's entry point: runs the importer, and exits with the cause of any failure."""
    importer, source, folder = sys.argv[1:]
    notes = logging.StreamHandler(sys.stdout)
    notes.setFormatter(logging.Formatter(f"{_NOTE}%(message)s"))
    logging.getLogger("tracklane").addHandler(notes)
    logging.getLogger("tracklane").setLevel(logging.INFO)
    try:
        hints = msgspec.json.decode(sys.stdin.read(), type=Hints)
        with needs_full_install("importing it"):
            manifest = get_importer(importer).export(source, Path(folder), hints)
        write_manifest(Path(folder), manifest)
    except MissingLibrary as error:
        cause = MissingLibrary("importing it", error.library)
        sys.exit(f"{cause} A bundle that was built there runs here, and so does --model {FASTEST_MODEL}.")
    except UserError as error:
        sys.exit(str(error))
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        sys.exit(f"{type(error).__name__}: {first_line}")


if __name__ == "__main__":
    _main()
