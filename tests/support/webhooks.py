"""A webhook on loopback that records what it is sent."""

import contextlib
import json
import ssl
import threading
import time
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: Message
    body: bytes
    time: float
    status: int


class Webhook(contextlib.AbstractContextManager):
    """Listens at `url` from the start. `stop` takes it down, and `start` brings it back on the same port.

    `answer` gives the HTTP status for each posted JSON. `certificate` is a pair of paths, for TLS.
    """

    def __init__(self, answer=lambda _: 204, certificate=None):
        self.answer = answer
        self.requests = []
        self.port = 0
        self._certificate = certificate
        self._server = None
        self.start()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"

    def __exit__(self, *_):
        self.stop()

    @property
    def events(self):
        """The JSON of each request that was answered with success, repeats included."""
        return [json.loads(each.body) for each in list(self.requests) if each.status < 300]

    def start(self):
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                arrived, length = time.time(), int(self.headers["Content-Length"])
                if len(body := self.rfile.read(length)) < length:  # Its sender was killed.
                    return
                status = webhook.answer(json.loads(body))
                webhook.requests.append(Request(self.path, self.headers, body, arrived, status))
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.send_header("Location", "/moved")
                    self.send_header("Content-Length", "0")
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self._server.server_port
        if self._certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
