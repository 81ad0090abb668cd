"""Reads the parts of a request that several routes take, and writes replies."""

import time
from datetime import datetime
from typing import Any

import flask
import msgspec
from flask import request
from werkzeug.exceptions import Forbidden, UnsupportedMediaType

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.outputs.reports.request import parse_period
from tracklane.pipeline.web.site import Site

SITE = "tracklane"
NO_CONTENT = "", 204
MAX_CAMERAS_PER_REQUEST = 100


def site() -> Site:
    found: Site = flask.current_app.extensions[SITE]
    return found


def named_camera() -> Camera:
    return site().registry.find(request.args.get("camera", ""))


def camera_names(parameter: str) -> set[str]:
    """Returns the cameras that a repeated parameter names. None at all stands for all."""
    if len(names := set(request.args.getlist(parameter))) > MAX_CAMERAS_PER_REQUEST:
        raise UserError(f"Name {MAX_CAMERAS_PER_REQUEST} cameras at most, or none for all.")
    return names


def period() -> Spans:
    """Returns the times that `since` and `until` name, as `tracklane report` reads them."""
    return parse_period(request.args.get("since"), request.args.get("until"), None, time.time())


def count(default: int, most: int) -> int:
    text = request.args.get("count", str(default))
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
        raise UserError(f"`count` is a number from 1 to {most:,}.")
    return int(text)


def local(seconds: float) -> str:
    """Returns a Unix time as the site's clocks show it, in ISO 8601."""
    return datetime.fromtimestamp(max(seconds, 0)).astimezone().isoformat(timespec="seconds")


def require_token(what: str) -> None:
    """Refuses what could give a secret away to another user of the machine, unless callers have a token."""
    if not site().has_token:
        raise Forbidden(f"{what}, so here it takes a token. Start Tracklane with TRACKLANE_TOKEN.")


def has_given_up() -> bool:
    """Returns whether the caller has closed its connection, as the page does when it is cancelled."""
    return bool(request.environ["waitress.client_disconnected"]())


def body() -> Any:
    """Returns the request's body, decoded from JSON."""
    if not request.is_json:  # A form on another site cannot send this type.
        raise UnsupportedMediaType("Send Content-Type: application/json.")
    try:
        return msgspec.json.decode(request.get_data())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise UserError("The body is not JSON.") from None


def settings_body() -> dict[str, Any]:
    """Returns the request's body, which must be a JSON object."""
    if not isinstance(settings := body(), dict):
        raise UserError("Send a JSON object.")
    return settings


def reply(value: Any, status: int = 200) -> flask.Response:
    return flask.Response(msgspec.json.encode(value), status, mimetype="application/json")
