"""Running `tracklane` as a user does, and reading its results as their programs do."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import wait_for
from tracklane.pipeline.cluster.worker import Worker

TRACKLANE = str(Path(sys.executable).with_name("tracklane"))


def tracklane(*arguments, status=0, **options):
    """Runs a command to its end, and checks its exit status (unless None) and that it shows no traceback."""
    done = subprocess.run(
        [TRACKLANE, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options
    )
    assert status in (None, done.returncode), done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


class Background(contextlib.AbstractContextManager):
    """A command that runs in the background until its `with` block ends, with its output in a file."""

    def __init__(self, *arguments):
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        self.process = subprocess.Popen([TRACKLANE, *map(str, arguments)], stdout=self._log, stderr=self._log)

    def __exit__(self, *_):
        self.stop()
        print(self.output, end="", file=sys.stderr)
        self._log.close()

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def wait_for_line(self, pattern):
        """Waits until the output matches a regular expression, and returns the match."""

        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        return wait_for(found, 120)

    @property
    def redis_url(self):
        return self.wait_for_line(r"Results: (\S+)")[1]

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def workers(self, role):
        """The processes of this run's workers of one stage."""
        title = f"stage {role}"
        return wait_for(lambda: [each for each in self.children() if title in " ".join(each.cmdline())])

    def stage(self, role):
        """The process of one of this run's workers."""
        return self.workers(role)[0]

    def stop(self, signal=15):
        if self.process.poll() is None:
            self.process.send_signal(signal)
        return self.process.wait(60)


@contextlib.contextmanager
def serving(stage, servers):
    """Runs a stage in a thread of this process, where a test can slow it down or look inside."""
    stop = threading.Event()
    thread = threading.Thread(target=Worker(stage, servers).run, args=[stop])
    thread.start()
    try:
        yield stage
    finally:
        stop.set()
        thread.join()


class MeddledRunner:
    """A real runner, but `meddle` sees each batch first."""

    lanes = 1

    def __init__(self, runner, meddle):
        self._runner = runner
        self._meddle = meddle
        self.calls = 0

    def __getattr__(self, name):
        return getattr(self._runner, name)

    def run(self, pictures):
        self.calls += 1
        self._meddle(pictures)
        return self._runner.run(pictures)


class SlowRunner(MeddledRunner):
    """A real runner that takes `seconds` longer over each batch."""

    def __init__(self, runner, seconds):
        super().__init__(runner, lambda _: time.sleep(self.seconds))
        self.seconds = seconds


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_stream(client, camera, kind="tracks"):
    return [json.loads(fields[b"data"]) for _, fields in client.xrange(f"tracklane:{{{camera}}}:{kind}")]


def wait_for_frames(client, camera, count):
    """Waits until a camera has published `count` frames, and returns all its messages."""
    wait_for(lambda: client.xlen(f"tracklane:{{{camera}}}:tracks") >= count, 120)
    return read_stream(client, camera)


def newest(client, camera):
    """A camera's newest message, or an empty stand-in if it has none."""
    entries = client.xrevrange(f"tracklane:{{{camera}}}:tracks", count=1)
    return json.loads(entries[0][1][b"data"]) if entries else {"frame": -1, "time": 0, "objects": []}


def wait_for_object(client, camera, label):
    """Waits for a message that has this label from a detection made after the call, and returns it."""
    seen = newest(client, camera)["frame"]

    def found():
        message = newest(client, camera)
        return with_label(message, label) and message["detected_frame"] > seen and message

    return wait_for(found)


def fetch(url):
    with urllib.request.urlopen(url, timeout=10) as response:
        return response.read().decode()


def metrics(url):
    """The scraped metrics, by a tuple of each one's name and the values of its labels."""
    families = text_string_to_metric_families(fetch(f"{url}/metrics"))
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def event_types(client, camera):
    return [event["type"] for event in read_stream(client, camera, "events")]


def numbers(messages):
    return [message["frame"] for message in messages]


def with_label(message, label):
    return [item for item in message["objects"] if item["label"] == label]
