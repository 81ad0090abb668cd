"""Who may use the web view and the API."""

import contextlib
import ipaddress
import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

import flask
from flask import request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden, Unauthorized

_COOKIE = "tracklane-token"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def guard(app: flask.Flask, host: str, token: str | None, open_to_all: Collection[str]) -> None:
    """Without a `token` the server is on loopback. `open_to_all` are endpoints."""

    def is_right(given: str | None) -> bool:
        return bool(token and given and secrets.compare_digest(given.encode(), token.encode()))

    @app.before_request
    def check() -> ResponseReturnValue | None:
        if request.endpoint in open_to_all:
            return None
        if request.path.startswith("/api/") and _is_from_another_site():
            raise Forbidden("Other sites may not use this API.")
        if not token:
            # Another site could point its own name at loopback, and so become this one.
            if (
                not _is_loopback(name := urlsplit(f"//{request.host}").hostname or "")
                and name != host.lower()
            ):
                raise Forbidden("Use localhost as the host name, or set TRACKLANE_TOKEN.")
            return None
        if request.path == "/" and is_right(request.args.get("token")):
            # A redirect would not carry the cookie when the link was followed from another site.
            response = app.send_static_file("index.html")
            response.set_cookie(_cookie_name(), token, httponly=True, samesite="Strict")
            return response
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (is_right(bearer) or is_right(request.cookies.get(_cookie_name()))):
            raise Unauthorized("Open /?token=TOKEN, or send the header `Authorization: Bearer TOKEN`.")
        return None

    @app.after_request
    def harden(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _cookie_name() -> str:
    """Browsers share cookies among a host's ports."""
    return f"{_COOKIE}-{request.environ['SERVER_PORT']}"


def _is_from_another_site() -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    return request.origin is not None and request.origin.partition("://")[2] != request.host


def _is_loopback(name: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name == "localhost" or name.endswith(".localhost")
