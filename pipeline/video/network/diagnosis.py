"""Works out why a camera cannot be reached, and which part of its URL the user should check.

For most mistakes FFmpeg says only "Input/output error".
"""

import contextlib
import errno
import re
import socket
import ssl
from urllib.parse import urlsplit

import av

from tracklane.pipeline.domain.sources import Kind
from tracklane.pipeline.video.errors import PasswordRefused, StillWaiting, VideoError
from tracklane.pipeline.video.network import timeouts, tls
from tracklane.pipeline.video.network.address import Address

# The FFmpeg of PyAV 19.1 answers SHA digest challenges. That of 18 answers only MD5.
KNOWS_SHA_DIGESTS = av.library_versions["libavformat"] >= (63, 16)
_SHA_DIGEST = re.compile(r'algorithm="?(SHA[\w-]*)', re.IGNORECASE)
_UNREACHABLE = errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN
_STATUS_OF_ERROR = (
    (av.HTTPBadRequestError, 400),
    (av.HTTPUnauthorizedError, 401),
    (av.HTTPForbiddenError, 403),
    (av.HTTPNotFoundError, 404),
    (av.HTTPClientError, 499),
    (av.HTTPServerError, 500),
)
"""FFmpeg's errors and the statuses that they stand for, the most specific first."""


def explain(address: Address, error: Exception) -> VideoError:
    """Returns the reason why opening a camera failed with `error`.

    To find it out, this may connect to the camera again, without the password.
    """
    if cause := _known_cause(address, error):
        return cause
    try:
        socket.getaddrinfo(address.host, address.port)
        tls.check_certificate(address)
    except VideoError as certificate_error:
        return certificate_error
    except (OSError, UnicodeError) as probe_error:
        if cause := _known_cause(address, probe_error):
            return cause
    if address.kind is Kind.RTMP:  # RTMP has no way to say what was wrong.
        if address.secrets:
            return PasswordRefused("it hung up: check the path, the user name and the password")
        return VideoError("it hung up: check the path, and whether it needs a password")
    if isinstance(error, av.InvalidDataError) and address.kind is Kind.RTSP:
        return VideoError(f"it hung up, or does not speak RTSP: check the port ({address.port})")
    if isinstance(error, av.InvalidDataError):
        return VideoError("it is not video: check the path")
    return VideoError(f"the connection failed ({getattr(error, 'strerror', None) or 'it was cut'})")


def check_reachable(address: Address) -> None:
    """Raises `VideoError` unless the camera answers at all. This does not count as a login attempt."""
    context = tls.unchecked_context() if address.trust else None
    try:
        if address.kind in (Kind.RTSP, Kind.HTTP):
            address.request("OPTIONS *", context)
        elif address.kind is Kind.RTMP:
            address.connect(context).close()
    except (OSError, UnicodeError) as error:
        if isinstance(error, TimeoutError):
            raise StillWaiting(timeouts.no_answer(timeouts.SILENCE_SECONDS)) from None
        if cause := _known_cause(address, error):
            raise cause from None


def explain_status(address: Address, status: int) -> VideoError:
    """Returns the reason behind an RTSP or HTTP status from 400 up. 499 stands for any other 4xx."""
    if status == 401:
        return PasswordRefused(_why_unauthorised(address))
    if status == 403:
        return PasswordRefused(
            "access is forbidden (403): check the user's rights, and whether the camera has locked us out"
        )
    if status in (400, 404):
        return VideoError(f"it has no stream there ({status}): check the path, which follows the host")
    if status < 500:
        return VideoError("it refuses the request: check the path, and how many viewers the camera allows")
    return VideoError("it reports an error of its own: check the path, and how many viewers it allows")


def _known_cause(address: Address, error: Exception) -> VideoError | None:
    """Returns the reason if the type of `error` is enough to tell it, else None."""
    for error_type, status in _STATUS_OF_ERROR:
        if isinstance(error, error_type):
            return explain_status(address, status)
    if isinstance(error, socket.gaierror | UnicodeError):
        return VideoError(
            "its host name is not known: check the part between the password or // and the path"
        )
    if isinstance(error, ConnectionRefusedError):
        return VideoError(f"Connection refused: check the host, and the port ({address.port})")
    if isinstance(error, av.ExitError | TimeoutError):
        return VideoError(timeouts.no_answer(timeouts.SILENCE_SECONDS))
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLCertVerificationError):
        return VideoError(f"it does not speak TLS on port {address.port}: check the port, or leave out the s")
    if isinstance(error, OSError) and error.errno in _UNREACHABLE:
        return VideoError(f"{error.strerror}: check the camera's address, power and network")
    return None


def _why_unauthorised(address: Address) -> str:
    if not address.secrets:
        return "it asks for a user name and password (401): write them as //USER:PASSWORD@HOST"
    if address.credentials and not KNOWS_SHA_DIGESTS and (algorithm := _sha_digest(address)):
        return (
            f"it asks for a {algorithm} digest, which PyAV {av.__version__} cannot compute; set the camera's "
            "digest to MD5 alone, or install Tracklane on Python 3.12 or later, with PyAV 19.1"
        )
    return "the user name or password is refused (401 Unauthorized)"


def _sha_digest(address: Address) -> str | None:
    """Returns the algorithm of the camera's Digest authentication challenge if that is a SHA, else None.

    It sends a request without credentials. Of several challenges only the last counts, because FFmpeg takes
    that one.
    """
    parts = urlsplit(address.url_without_credentials)
    request = f"DESCRIBE {parts.geturl()}" if address.kind is Kind.RTSP else f"GET {parts.path or '/'}"
    with contextlib.suppress(OSError, VideoError):
        head = address.request(request, tls.context_for(address))
        digests = [line for line in head if re.match(r"www-authenticate:\s*digest", line, re.IGNORECASE)]
        if digests and (found := _SHA_DIGEST.search(digests[-1])):
            return found[1].upper()
    return None
