"""The child process of `engines.store`: IMPORTER SOURCE FOLDER. Its last line of errors is the cause."""

import sys
from pathlib import Path

from engines.bundle import write_manifest
from engines.errors import UserError
from engines.importers import get_importer

name, source, folder = sys.argv[1:]
try:
    write_manifest(Path(folder), get_importer(name).export(source, Path(folder)))
except UserError as error:
    sys.exit(str(error))
except Exception as error:
    sys.exit(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
