"""Names the folder for a command's results when the user gives none."""

import contextlib
import itertools
from datetime import datetime
from pathlib import Path


def new_run_folder() -> Path:
    """Makes a folder under `runs/`, named after the time, that no other command has."""
    stem = Path("runs") / datetime.now().strftime("%Y%m%d-%H%M%S")
    folder, numbers = stem, itertools.count(2)
    while True:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            return folder
        folder = Path(f"{stem}-{next(numbers)}")
