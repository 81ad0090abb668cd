"""Reads a history without writing to it or beside it."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection

from tracklane.engines.errors import UserError
from tracklane.pipeline.outputs.history.database import History, is_url


@contextlib.contextmanager
def read_only(location: str) -> Iterator[Connection]:
    """Gives a connection as `History.reading` does, but works in a folder that may not be changed."""
    with contextlib.ExitStack() as stack:
        history = History(location) if is_url(location) else _open_sqlite(stack, Path(location).resolve())
        yield stack.enter_context(stack.enter_context(history).reading())


def _open_sqlite(stack: contextlib.ExitStack, path: Path) -> History:
    """Even to read, SQLite would create a missing log (`-wal`) and the log's index (`-shm`)."""
    log, index = (path.with_name(path.name + suffix) for suffix in ("-wal", "-shm"))
    if not path.is_file() or (log.exists() and index.exists()):
        return History(str(path), sqlite_options={"mode": "ro", "readonly_shm": "1"})
    if log.exists():
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tracklane-")))
        shutil.copyfile(log, folder / log.name)
        return History(str(shutil.copyfile(path, folder / path.name)))
    modified = path.stat().st_mtime_ns

    @stack.callback
    def check_unchanged() -> None:
        if path.stat().st_mtime_ns != modified:  # An immutable file is read without locks.
            raise UserError(f"A run began to write {path} while it was being read. Try again.")

    return History(str(path), sqlite_options={"mode": "ro", "immutable": "1"})
