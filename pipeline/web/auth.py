"""Decides who may use the web view and the API, and who may only look."""

import contextlib
import ipaddress
import secrets
from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import flask
from flask import request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden, Unauthorized

_COOKIE = "tracklane-token"
_COOKIE_AGE = timedelta(days=30)
_SIGN_IN_FILES = "/static/base.css", "/static/icon.svg"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; media-src 'self' blob:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Tokens(NamedTuple):
    """The secrets that open a server. One without an `operator` token listens on loopback, and is open."""

    operator: str | None = None
    viewer: str | None = None
    """Lets its holder look, but change nothing."""

    def find(self, *given: str | None) -> str | None:
        """Returns the first of the `given` texts that is one of the tokens."""
        texts = (text.strip() for text in given if text)
        return next((text for text in texts if any(_equals(text, token) for token in self)), None)


def may_change() -> bool:
    """Returns whether this request's caller may do more than look."""
    return bool(flask.g.get("may_change"))


def require_operator() -> None:
    if not may_change():
        raise Forbidden("This token can only look. Sign in with the other one to change anything.")


def require_auth(app: flask.Flask, host: str, tokens: Tokens, public_endpoints: Collection[str]) -> None:
    """Makes `app` check each request, and add security headers to each response.

    A request needs one of the `tokens`, unless it is for one of the `public_endpoints`. A server without any
    refuses only cross-site API requests and unknown host names (DNS rebinding).
    """

    @app.before_request
    def check() -> ResponseReturnValue | None:
        if request.endpoint in public_endpoints or request.path in _SIGN_IN_FILES:
            return None
        only_reads = request.method in ("GET", "HEAD")
        if (request.path.startswith("/api/") or not only_reads) and _is_from_another_site():
            raise Forbidden("Other sites may not use this API.")
        if not tokens.operator:
            # DNS rebinding: another site could point its own name at loopback, and so pass for this one.
            name = urlsplit(f"//{request.host}").hostname or ""
            if not _is_loopback(name) and name != host.lower():
                raise Forbidden("Use localhost as the host name, or set TRACKLANE_TOKEN.")
            flask.g.may_change = True
            return None
        if request.path == "/" and (not only_reads or "token" in request.args):
            return _sign_in(app, tokens)
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (token := tokens.find(bearer, request.cookies.get(_cookie_name()))):
            if request.path == "/":
                return _sign_in_form(was_refused=False)
            raise Unauthorized("Sign in at /, or send the header `Authorization: Bearer TOKEN`.")
        flask.g.may_change = token == tokens.operator
        if not only_reads:
            require_operator()
        return None

    @app.after_request
    def add_security_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _sign_in(app: flask.Flask, tokens: Tokens) -> ResponseReturnValue:
    """Answers the form, its `sign_out` button, or a link with a token."""
    if "sign_out" in request.form:
        response = flask.make_response(flask.redirect(".", 303))
        response.delete_cookie(_cookie_name())
        return response
    # In a link that was typed, a `+` or `&` is part of the token, and a `%` may be.
    typed = request.query_string.decode(errors="replace").partition("token=")[2]
    if not (
        token := tokens.find(request.form.get("token"), request.args.get("token"), unquote(typed), typed)
    ):
        return _sign_in_form(was_refused=True)
    # A redirect would not carry the cookie when a link was followed from another site.
    response = flask.make_response(
        flask.redirect(".", 303) if request.form else app.send_static_file("index.html")
    )
    response.set_cookie(_cookie_name(), token, max_age=_COOKIE_AGE, httponly=True, samesite="Strict")
    return response


def _sign_in_form(was_refused: bool) -> ResponseReturnValue:
    return flask.render_template("sign-in.html", was_refused=was_refused), 401


def _equals(given: str, token: str | None) -> bool:
    return bool(
        token and secrets.compare_digest(given.encode(errors="replace"), token.encode(errors="replace"))
    )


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
