"""Protects, unpacks and repairs the private Redis's append-only file (AOF), or "log".

It holds the results, and the camera list with its passwords.
"""

import logging
import shutil
import subprocess
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.engines.files import move_durably
from tracklane.pipeline.transport import packed_log

log = logging.getLogger(__name__)

_FOLDER = "appendonlydir"
_COPY = "damaged.aof"


def make_private(state: Path) -> None:
    """Makes the log's folder accessible to its owner alone.

    The user may have made the state folder, or an earlier release the log, for all to read.
    """
    (state / _FOLDER).mkdir(exist_ok=True)
    (state / _FOLDER).chmod(0o700)


def unpack(state: Path) -> None:
    """Turns the log's packed messages into commands that Redis replays. Call it before each start."""
    partial = state / _FOLDER / "unpacked.partial"
    try:
        for part in (state / _FOLDER).glob("*.incr.aof"):
            if packed_log.has_packed_messages(part):
                partial.touch(0o600)
                packed_log.unpack(part, partial)
                move_durably({partial: part})
    except OSError as error:
        raise UserError(f"Cannot prepare Redis's log in {partial.parent}: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)


def repair(state: Path, server_program: str) -> None:
    """Cuts the log back to its last whole command, if it has anything after that.

    After a power cut, the blocks that were being written may hold zeros or old data. Redis copes by itself
    only with a log that simply ends early.
    """
    folder = state / _FOLDER
    parts = sorted(folder.glob("*.incr.aof"), key=lambda part: int(part.name.split(".")[2]))
    if not parts:
        return
    size = parts[-1].stat().st_size
    copy = folder / f"{_COPY}.partial"
    shutil.copyfile(parts[-1], copy)
    # The server's program is also its checker, when it is called by that name. It gets the last file
    # alone, since given the whole log, Valkey 9's takes its own snapshot for damage.
    command = ["redis-check-aof", "--fix", str(parts[-1])]
    subprocess.run(command, executable=server_program, input=b"y\n", capture_output=True, check=False)
    if not (cut := size - parts[-1].stat().st_size):
        copy.unlink()
        return
    log.warning(
        "Redis's log was damaged, as by a power cut, so its last %d bytes are left out. %s has them.",
        cut,
        copy.replace(folder / _COPY),
    )
