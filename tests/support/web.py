"""A pipeline with its web server, and calls of its HTTP API."""

import contextlib
import json
import time
import urllib.error
import urllib.request
from datetime import timedelta, timezone
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from tests.support.commands import Background
from tests.support.servers import wait_for
from tracklane.pipeline.transport.connection import connect

TOKEN, VIEW_TOKEN = "open+sesame/=", "only-looking"
GATE = [[0.5, 0], [0.5, 1]]
_HOURS_EAST = 12 - time.gmtime().tm_hour or 1
ZONE = timezone(timedelta(hours=_HOURS_EAST))
"""Every site's time zone. It is never UTC, and it is about noon there, so no test runs into midnight."""
ZONE_VARIABLE = f"SITE{-_HOURS_EAST:+d}"


def call(url, method="GET", body=None, headers=None, **query):
    """Sends a request. Returns the status and the body, which is decoded if it is JSON."""
    headers = {"Content-Type": "application/json", **(headers or {})}
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(f"{url}?{urlencode(query, True)}", data, headers, method=method)
        )
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read()
    is_json = text and response.headers.get_content_type() == "application/json"
    return response.status, json.loads(text) if is_json else text


class Site(contextlib.AbstractContextManager):
    """`tracklane run` with both tokens, and with all its files in `folder`. `config` is its configuration."""

    def __init__(self, folder, model, *options, **config):
        self.folder, self.port = Path(folder), 0
        (path := self.folder / "config.yaml").write_text(yaml.safe_dump({"cameras": {}} | config))
        self._options = "--config", path, "--model", model.folder, "--state-dir", self.folder, *options
        self.start()

    def __exit__(self, *_):
        self.run.__exit__()

    def start(self):
        """Starts the pipeline, on the same port if it has run before."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", ZONE_VARIABLE)
            patch.setenv("TRACKLANE_TOKEN", TOKEN)
            patch.setenv("TRACKLANE_VIEW_TOKEN", VIEW_TOKEN)
            self.run = Background("run", *self._options, "--port", self.port)
        with contextlib.ExitStack() as unless_ready:
            unless_ready.push(self.run)
            self.url, self.port = self.run.wait_for_line(r"Web view: (\S+:(\d+))").groups()
            wait_for(self._is_ready, 120)
            unless_ready.pop_all()

    def _is_ready(self):
        status, classes = self.call("GET", "classes")
        assert status in (200, 503), classes
        return status == 200 and classes

    def redis(self):
        """A client of its Redis that may write, as the stages do."""
        return connect(json.loads((self.folder / "address.json").read_text())["owner_url"])

    def call(self, method, path, body=None, token=TOKEN, **query):
        return call(f"{self.url}/api/{path}", method, body, {"Authorization": f"Bearer {token}"}, **query)

    def api(self, method, path, body=None, **query):
        """Returns the reply to a request that must succeed."""
        status, reply = self.call(method, path, body, **query)
        assert status < 300, reply
        return reply

    def cameras(self):
        return {camera["name"]: camera for camera in self.api("GET", "cameras")}

    def add(self, name, source, **settings):
        """Adds a file as a live camera, and waits for its first frames."""
        self.api("POST", "cameras", {"name": name, "source": str(source), "loop": True, **settings})
        before = self.cameras()[name]["frames"]  # It counts on from a removed camera of that name.
        wait_for(lambda: self.cameras()[name]["frames"] > before)

    def remove_added(self):
        """Removes the cameras and alerts that were added through the API."""
        for path, key in ("cameras", "camera"), ("alerts", "name"):
            for each in self.api("GET", path):
                if each["origin"] == "added":
                    self.api("DELETE", path, **{key: each["name"]})

    def crossings(self, camera):
        """The directions of a camera's crossings, oldest first."""
        events = reversed(self.api("GET", "events", camera=camera, count=1000))
        return [event["direction"] for event in events if event["type"] == "line_crossed"]
