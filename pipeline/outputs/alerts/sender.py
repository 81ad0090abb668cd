"""What each kind of destination must do, and the ways in which it can fail."""

import socket
import ssl
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from tracklane.pipeline.domain.messages import EventMessage

TIMEOUT_SECONDS = 10.0
"""The longest wait for a connection, and for an answer."""

_BAD_ALERT = 400, 409, 413, 415, 422
_TRY_LATER = 408, 425, 429


class Alert(NamedTuple):
    """One event that matched a rule."""

    event: EventMessage
    json: bytes
    """The event exactly as it was published."""
    picture: Path | None = None


class SendFailed(Exception):
    """An alert was not delivered, and may be at a later try. The message is a clause without any secret."""


class Refused(SendFailed):
    """The destination said no, either to this alert or to all, as it would to a wrong password."""


class Rejected(Refused):
    """The destination said that the fault is in this alert."""


class Sender:
    """Sends alerts to one destination. It connects when it first needs to, and again after a failure."""

    takes_pictures = False

    def send(self, alert: Alert) -> None:
        """Returns once the destination has confirmed the alert. Raises `SendFailed` otherwise."""
        raise NotImplementedError

    def keep_alive(self) -> None:
        """Is called often while there is nothing to send."""

    def close(self) -> None:
        """Ends any connection."""


def failure_of_status(status: int) -> SendFailed:
    """Returns the failure that an HTTP status other than success stands for."""
    phrase = next((f" {each.phrase}" for each in HTTPStatus if each == status), "")
    cause = f"it answers {status}{phrase}"
    if 300 <= status < 400:
        return SendFailed(f"{cause}, and redirects are not followed")
    if 400 <= status < 500 and status not in _TRY_LATER:
        return Rejected(cause) if status in _BAD_ALERT else Refused(cause)
    return SendFailed(cause)


def failure_of_connection(error: BaseException) -> SendFailed:
    """Returns why a connection failed, without the error's own text, which may quote the URL."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return SendFailed("its certificate is not trusted, or is for another name")
        for kind, words in (
            (ssl.SSLError, "TLS could not be agreed"),
            (socket.gaierror, "its host name is not known"),
            (TimeoutError, f"it does not answer within {TIMEOUT_SECONDS:.0f} s"),
            (ConnectionRefusedError, "it refuses the connection"),
        ):
            if isinstance(cause, kind):
                return SendFailed(words)
        cause = cause.__cause__ or cause.__context__
    return SendFailed("the connection failed")
