"""The HTTP server behind `--port`: metrics, health checks, the API and the web view."""

import ipaddress
import logging
import secrets
import socket
import threading
from collections.abc import Callable, Iterable, Sequence
from wsgiref.types import StartResponse, WSGIEnvironment

import flask
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from waitress.server import create_server
from werkzeug.exceptions import HTTPException, ServiceUnavailable

from tracklane.engines.errors import UserError
from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.domain.track_ids import SHORT_IDS
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers
from tracklane.pipeline.transport.registry import Registry, UnknownCamera
from tracklane.pipeline.transport.statuses import with_statuses
from tracklane.pipeline.web.auth import Tokens, require_auth
from tracklane.pipeline.web.metrics import Collector

MAX_BODY_BYTES = 2**20
_THREADS = 12
_TEXT = {"Content-Type": "text/plain; charset=utf-8"}


class Monitor:
    """An HTTP server that runs in background threads.

    It takes its port at once, so that a clash shows before anything else is started. Its owner sets the
    public attributes later, when the pipeline is up.
    """

    def __init__(self, host: str, port: int, token: str | None, view_token: str | None = None) -> None:
        """Starts to listen. Given no `token`, it makes one up beyond loopback, or beside a `view_token`."""
        token, view_token = (each and each.strip() for each in (token, view_token))
        if token and token == view_token:
            raise UserError("TRACKLANE_VIEW_TOKEN must differ from TRACKLANE_TOKEN.")
        self.servers: Servers | None = None
        self.snapshot: Callable[[], FleetStatus] = FleetStatus
        """Gives the cameras and workers that `/metrics` reports on."""
        self.trouble: Callable[[], str | None] = lambda: "starting"
        """Gives the reason why this process cannot do its work, or None if it can."""
        self.covered: Callable[[], Sequence[tuple[Camera, Status]]] = self._shared_cameras
        """Gives the cameras that `/healthz` answers for."""
        self.is_hung: Callable[[], bool] = lambda: False
        """Tells `/livez` whether the process should be restarted."""
        self.is_stopping: Callable[[], bool] = lambda: False
        """Closes the API, in which the cameras of a `run` that is stopping would seem to be removed."""
        self.outputs: Callable[[], OutputSettings | None] = lambda: None
        """Gives the settings that say where the history and the evidence are, if this process has them."""
        try:
            listener = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            cause = (error.strerror or "").partition(" (while")[0]
            raise UserError(f"Cannot listen on {host} port {port}: {cause}. Try --port 0.") from None
        address, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.view_url = self.url
        """The link to show the user, with the token if that was made up."""
        if not token and (view_token or not ipaddress.ip_address(address).is_loopback):
            token = secrets.token_urlsafe(18)
            self.view_url += f"/?token={token}"

        logging.getLogger("waitress").setLevel(logging.CRITICAL)
        self._host, self._tokens = host, Tokens(token, view_token)
        self._app, self._api_lock = self._make_app(), threading.Lock()
        self._api_app: flask.Flask | None = None
        server = create_server(
            self._dispatch,
            sockets=[listener],
            threads=_THREADS,
            max_request_body_size=MAX_BODY_BYTES,
            asyncore_use_poll=True,
            channel_request_lookahead=1,  # It lets a request see that its caller has gone.
        )
        threading.Thread(target=server.run, daemon=True).start()

    def _dispatch(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        app = self._api() if environ["PATH_INFO"].startswith("/api/") else self._app
        return app(environ, start_response)

    def _api(self) -> flask.Flask:
        """The API's application. It loads the history's libraries, which metrics alone do not need."""
        with self._api_lock:
            if not self._api_app:
                from tracklane.pipeline.web.api import add_api  # noqa: PLC0415
                from tracklane.pipeline.web.site import Site  # noqa: PLC0415

                app = self._guarded_app()
                app.before_request(self._check_running)
                add_api(app, Site(self._connected, lambda: self.outputs(), bool(self._tokens.operator)))
                self._api_app = app
            return self._api_app

    def _guarded_app(self) -> flask.Flask:
        app = flask.Flask(__name__)
        require_auth(
            app, self._host, self._tokens, public_endpoints={"metrics", "healthz", "readyz", "livez"}
        )
        for error_type in (HTTPException, UserError, *REDIS_ERRORS):
            app.register_error_handler(error_type, _error_response)
        return app

    def _check_running(self) -> None:
        if self.is_stopping():
            raise ServiceUnavailable("Tracklane is stopping.")

    def _connected(self) -> Servers:
        if not self.servers:
            raise ServiceUnavailable("Tracklane is starting.")
        return self.servers

    def _shared_cameras(self) -> Sequence[tuple[Camera, Status]]:
        """The cameras that no `tracklane run` owns, with their statuses."""
        client = self._connected().results
        cameras = [camera for camera in Registry(client).cameras().values() if not camera.owner]
        return with_statuses(client, cameras)

    def _make_app(self) -> flask.Flask:
        app = self._guarded_app()

        @app.get("/")
        def page() -> ResponseReturnValue:
            return app.send_static_file("index.html")

        @app.get("/static/constants.js")
        def constants() -> ResponseReturnValue:
            return f"export const SHORT_IDS = {SHORT_IDS};\n", {"Content-Type": "text/javascript"}

        @app.get("/metrics")
        def metrics() -> ResponseReturnValue:
            text = generate_latest(Collector(self.snapshot(), self.servers))
            return text, {"Content-Type": CONTENT_TYPE_LATEST}

        @app.get("/healthz")
        def healthz() -> ResponseReturnValue:
            return _health_response(self.trouble() or _unpublished(self.covered()))

        @app.get("/readyz")
        def readyz() -> ResponseReturnValue:
            return _health_response(self.trouble())

        @app.get("/livez")
        def livez() -> ResponseReturnValue:
            return _health_response("hung" if self.is_hung() else None)

        return app


def _health_response(trouble: str | None) -> ResponseReturnValue:
    return f"{trouble or 'ok'}\n", 503 if trouble else 200, _TEXT


def _unpublished(cameras: Sequence[tuple[Camera, Status]]) -> str:
    """A line for each camera whose frames Tracklane is failing to publish."""
    return "\n".join(
        f"{camera.name}: {status.health.detail}" for camera, status in cameras if status.health.held_up
    )


def _error_response(error: Exception) -> ResponseReturnValue:
    """An error as JSON for the API, and as plain text elsewhere."""
    if isinstance(error, HTTPException):
        text, code = error.description, error.code or 500
    elif isinstance(error, UserError):
        text, code = str(error), 404 if isinstance(error, UnknownCamera) else 400
    else:
        text, code = "Redis is not answering", 503
    return ({"error": text}, code) if flask.request.path.startswith("/api/") else (f"{text}\n", code, _TEXT)
