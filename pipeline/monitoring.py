"""`/metrics`, `/healthz` and `/livez`."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from engines.errors import UserError
from pipeline.metrics import Collector
from pipeline.snapshot import Snapshot
from pipeline.transport.connection import REDIS_ERRORS


class Monitor(ThreadingHTTPServer):
    """Takes its port at once, so that a clash shows before anything is started."""

    def __init__(self, host: str, port: int) -> None:
        self.snapshot: Callable[[], Snapshot] = Snapshot
        self.trouble: Callable[[], str | None] = lambda: "starting"
        self.is_hung: Callable[[], bool] = lambda: False
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UserError(f"Cannot listen on {host} port {port}: {error.strerror}. Try --port 0.") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: Monitor
    timeout = 10

    def do_GET(self) -> None:
        try:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._reply(200, generate_latest(Collector(self.server.snapshot())), CONTENT_TYPE_LATEST)
                case "/healthz":
                    trouble = self.server.trouble()
                    self._reply(503 if trouble else 200, f"{trouble or 'ok'}\n".encode())
                case "/livez":
                    self._reply(*((503, b"hung\n") if self.server.is_hung() else (200, b"ok\n")))
                case _:
                    self._reply(404, b"Try /metrics or /healthz.\n")
        except REDIS_ERRORS:
            self._reply(503, b"Redis is not answering\n")

    def _reply(self, code: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not logged."""
