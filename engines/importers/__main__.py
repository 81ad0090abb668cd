"""The child process of `engines.store`: IMPORTER SOURCE FOLDER, with the hints on standard input.

Lines that start with "note: " are for the user. The last line of errors is the cause of a failure.
"""

import logging
import sys
from pathlib import Path

import msgspec

from tracklane.engines.bundle import write_manifest
from tracklane.engines.errors import UserError
from tracklane.engines.importers import get_importer
from tracklane.engines.importers.hints import Hints

name, source, folder = sys.argv[1:]
notes = logging.StreamHandler(sys.stdout)
notes.setFormatter(logging.Formatter("note: %(message)s"))
logging.getLogger("tracklane").addHandler(notes)
logging.getLogger("tracklane").setLevel(logging.INFO)
try:
    hints = msgspec.json.decode(sys.stdin.read(), type=Hints)
    write_manifest(Path(folder), get_importer(name).export(source, Path(folder), hints))
except UserError as error:
    sys.exit(str(error))
except Exception as error:
    sys.exit(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
