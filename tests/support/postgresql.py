"""A real PostgreSQL server on loopback, which can be killed and started again."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg

from tests.support.servers import free_port, wait_for

PASSWORD = "se/cr@t-word"
# The server refuses to run as root. In a namespace of its own, root's files belong to the user that it sees.
_UNPRIVILEGED = ["unshare", "--user", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []


class PostgreSQL(contextlib.AbstractContextManager):
    """Runs from entering it until leaving it."""

    def __init__(self):
        self._port = free_port()
        self._numbers = itertools.count(1)

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgresql-"))
        (self._folder / "password").write_text(PASSWORD)
        options = ["-U", "tracklane", "-A", "scram-sha-256", "--pwfile", self._folder / "password"]
        options += ["--no-sync", "-E", "UTF8", "--no-locale", self._folder / "data"]
        subprocess.run([*_UNPRIVILEGED, _program("initdb"), *options], check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def start(self, wait=True):
        """Starts the server, and by default waits until it answers."""
        options = ["-D", self._folder / "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        self._process = psutil.Popen(
            [*_UNPRIVILEGED, _program("postgres"), *options], stderr=subprocess.DEVNULL
        )
        if wait:
            wait_for(self._answers)

    def kill(self):
        """Kills all of the server's processes, without letting them clean up."""
        if self._process.poll() is None:
            self._process.suspend()  # It would start new ones.
            psutil.wait_procs(self.send_signal(signal.SIGKILL), timeout=10)

    def send_signal(self, number):
        """Sends a signal to all of the server's processes, and returns them."""
        processes = [*self._process.children(), self._process]
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes

    def new_database(self):
        """Creates an empty database, and returns its URL."""
        name = f"history{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://tracklane:{quote(PASSWORD, safe='')}@127.0.0.1:{self._port}/{database}"

    def _answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True


def _program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on the PATH; scripts/setup dev installs it"
    return path
