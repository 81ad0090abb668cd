"""The folder in which a local `tracklane run` keeps its results, and says where to find it."""

import contextlib
import os
import tempfile
from pathlib import Path

import msgspec
import psutil
from filelock import FileLock, Timeout

from tracklane.engines.errors import UserError


class Address(msgspec.Struct):
    results_url: str
    queue_url: str
    port: int
    """Outlasts the run, so that the next one takes the same."""
    pid: int | None
    owner_url: str | None = None
    """`results_url` with the password that gives full access. Without it, only results can be read."""
    format: int = 1


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self._file = self.path / "address.json"
        self._lock = FileLock(self.path / "lock")

    def try_lock(self) -> bool:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            return False
        return True

    def unlock(self) -> None:
        if (address := self.address()) and address.pid == os.getpid():
            self.publish(msgspec.structs.replace(address, pid=None))
        self._lock.release()

    def address(self) -> Address | None:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=Address)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def publish(self, address: Address) -> None:
        """Only its owner can read the file, whoever may enter the folder."""
        with tempfile.NamedTemporaryFile(dir=self.path, suffix=".partial", delete=False) as partial:
            partial.write(msgspec.json.encode(address))
        Path(partial.name).replace(self._file)

    def serves(self, url: str) -> bool:
        """Whether `url` is the public one of the run that is using this folder."""
        with contextlib.suppress(UserError, PermissionError):
            return self.running().results_url == url.rstrip("/").replace("//localhost:", "//127.0.0.1:")
        return False

    def running(self) -> Address:
        address = self.address()
        if address is None or address.pid is None or not psutil.pid_exists(address.pid):
            raise UserError(
                f"No `tracklane run` is using {self.path}. Start one, or give --state-dir or --redis."
            )
        return address
