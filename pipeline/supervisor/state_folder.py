"""The folder in which a local `tracklane run` keeps its results, and says where to find it."""

import contextlib
import os
from pathlib import Path

import msgspec
import psutil
from filelock import FileLock, Timeout

from tracklane.engines.errors import UserError
from tracklane.engines.files import write_atomically
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.domain.redaction import redact


class Address(msgspec.Struct):
    """Where the private Redis of a state folder's run listens. It is stored as `address.json`."""

    results_url: str
    queue_url: str
    port: int
    """The port for results. It outlasts the run, so that the next one takes the same."""
    pid: int | None
    """The run's process, or None once it has stopped."""
    owner_url: str | None = None
    """`results_url` with the password that gives full access. Without it, only results can be read."""
    format: int = 1


class LastRun(msgspec.Struct):
    """Where the newest run of live cameras keeps its results. It is stored as `last_run.json`."""

    history: str | None
    """The history's path or URL, with any password that was typed into it. None if it is off."""
    folder: str
    """This and `out` are as in `OutputSettings`."""
    out: str | None
    redis: str
    """The URL for results, without its password."""
    format: int = 1


class StateFolder:
    """A state folder, which one run at a time locks and any command reads."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self._file = self.path / "address.json"
        self._last_run_file = self.path / "last_run.json"
        self._noted: LastRun | None = None
        self._lock = FileLock(self.path / "lock")

    def try_lock(self) -> bool:
        """Takes the folder for this process, making it if need be. Returns False if another run has it."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            return False
        return True

    def unlock(self) -> None:
        """Records that this run has stopped, and gives the folder up."""
        if (address := self.address()) and address.pid == os.getpid():
            self.publish(msgspec.structs.replace(address, pid=None))
        self._lock.release()

    def address(self) -> Address | None:
        """The address of the current or last run, if there has been one."""
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=Address)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def publish(self, address: Address) -> None:
        """Stores the address. It holds a password, so only its owner can read the file."""
        write_atomically(self._file, msgspec.json.encode(address), private=True)

    def last_run(self) -> LastRun | None:
        try:
            return msgspec.json.decode(self._last_run_file.read_bytes(), type=LastRun)
        except (OSError, msgspec.DecodeError):
            return None

    def note_run(self, outputs: OutputSettings, redis_url: str) -> None:
        """Stores where a run's results go, for its owner alone to read."""
        run = LastRun(outputs.history_location, outputs.folder, outputs.out, redact(redis_url))
        if run != self._noted:
            self._noted = run
            with contextlib.suppress(OSError):  # A run with --redis needs no state folder.
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_atomically(self._last_run_file, msgspec.json.encode(run), private=True)

    def serves(self, url: str) -> bool:
        """Whether `url` is the public one of the run that is using this folder."""
        with contextlib.suppress(UserError, PermissionError):
            return self.running().results_url == url.rstrip("/").replace("//localhost:", "//127.0.0.1:")
        return False

    def redis_urls(self, results_url: str | None, queue_url: str | None) -> tuple[str, str | None]:
        """The URLs for results and queues that a command should use, given those that the user typed.

        If the user typed none, or the public URL of this folder's run, it returns that run's URLs, including
        the password.
        """
        if results_url and not self.serves(results_url):
            return results_url, queue_url
        address = self.running()
        return address.owner_url or address.results_url, address.queue_url

    def running(self) -> Address:
        """The address of the run that is using this folder. Raises `UserError` if none is."""
        address = self.address()
        if address is None or address.pid is None or not psutil.pid_exists(address.pid):
            raise UserError(
                f"No `tracklane run` is using {self.path}. Start one, or give --state-dir or --redis."
            )
        return address
