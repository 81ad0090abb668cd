"""Decides who may use the web view and the API."""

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
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def require_auth(app: flask.Flask, host: str, token: str | None, public_endpoints: Collection[str]) -> None:
    """Makes `app` check each request, and add security headers to each response.

    A request needs the `token`, unless it is for one of the `public_endpoints`. A server without a token
    listens on loopback, and refuses only cross-site API requests and unknown host names (DNS rebinding).
    """

    def is_token(given: str | None) -> bool:
        return bool(token and given and secrets.compare_digest(given.encode(), token.encode()))

    @app.before_request
    def check() -> ResponseReturnValue | None:
        if request.endpoint in public_endpoints:
            return None
        if request.path.startswith("/api/") and _is_from_another_site():
            raise Forbidden("Other sites may not use this API.")
        if not token:
            # DNS rebinding: another site could point its own name at loopback, and so pass for this one.
            name = urlsplit(f"//{request.host}").hostname or ""
            if not _is_loopback(name) and name != host.lower():
                raise Forbidden("Use localhost as the host name, or set TRACKLANE_TOKEN.")
            return None
        if request.path == "/" and is_token(request.args.get("token")):
            # A redirect would not carry the cookie when the link was followed from another site.
            response = app.send_static_file("index.html")
            response.set_cookie(_cookie_name(), token, httponly=True, samesite="Strict")
            return response
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (is_token(bearer) or is_token(request.cookies.get(_cookie_name()))):
            raise Unauthorized("Open /?token=TOKEN, or send the header `Authorization: Bearer TOKEN`.")
        return None

    @app.after_request
    def add_security_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _cookie_name() -> str:
    """The token's cookie is named by the port, since browsers share cookies among a host's ports."""
    return f"{_COOKIE}-{request.environ['SERVER_PORT']}"


def _is_from_another_site() -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    return request.origin is not None and request.origin.partition("://")[2] != request.host


def _is_loopback(name: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name == "localhost" or name.endswith(".localhost")
