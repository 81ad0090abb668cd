"""Says which part of a camera's URL to check. For most mistakes FFmpeg has only "Input/output error"."""

import contextlib
import errno
import re
import socket
import ssl
from urllib.parse import urlsplit

import av

from tracklane.pipeline.domain.sources import Kind
from tracklane.pipeline.video import network, tls
from tracklane.pipeline.video.errors import PasswordRefused, StillWaiting, VideoError
from tracklane.pipeline.video.network import Address

# The FFmpeg of PyAV 19.1 answers SHA digest challenges. That of 18 answers only MD5.
KNOWS_SHA_DIGESTS = av.library_versions["libavformat"] >= (63, 16)
_SHA_DIGEST = re.compile(r'algorithm="?(SHA[\w-]*)', re.IGNORECASE)
_UNREACHABLE = errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN


def no_answer(seconds: float) -> str:
    return f"no answer within {seconds:g} s: check the camera's address, power and network"


def explain(address: Address, error: Exception) -> VideoError:
    """Why a connection could not be opened. To find that out, it may connect again, without the password."""
    if found := _plain_cause(address, error):
        return found
    try:
        socket.getaddrinfo(address.host, address.port)
        tls.check_certificate(address)
    except VideoError as refusal:
        return refusal
    except (OSError, UnicodeError) as second:
        if found := _plain_cause(address, second):
            return found
    if address.kind is Kind.RTMP:  # It has no way to say what was wrong.
        if address.secrets:
            return PasswordRefused("it hung up: check the path, the user name and the password")
        return VideoError("it hung up: check the path, and whether it needs a password")
    if isinstance(error, av.InvalidDataError) and address.kind is Kind.RTSP:
        return VideoError(f"it hung up, or does not speak RTSP: check the port ({address.port})")
    if isinstance(error, av.InvalidDataError):
        return VideoError("it is not video: check the path")
    return VideoError(f"the connection failed ({getattr(error, 'strerror', None) or 'it was cut'})")


def knock(address: Address) -> None:
    """Returns once the camera answers anything at all, which takes no login. Else raises `VideoError`."""
    context = tls.unchecked_context() if address.trust else None
    try:
        if address.kind in (Kind.RTSP, Kind.HTTP):
            address.ask("OPTIONS *", context)
        elif address.kind is Kind.RTMP:
            address.connect(context).close()
    except (OSError, UnicodeError) as error:
        if isinstance(error, TimeoutError):
            raise StillWaiting(no_answer(network.TIMEOUT_SECONDS)) from None
        if found := _plain_cause(address, error):
            raise found from None


def refusal(address: Address, status: int) -> VideoError:
    """For a status of RTSP or HTTP from 400 up. 499 stands for any other of a client's errors."""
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


def _plain_cause(address: Address, error: Exception) -> VideoError | None:
    for kind, status in (
        (av.HTTPBadRequestError, 400),
        (av.HTTPUnauthorizedError, 401),
        (av.HTTPForbiddenError, 403),
        (av.HTTPNotFoundError, 404),
        (av.HTTPClientError, 499),
        (av.HTTPServerError, 500),
    ):
        if isinstance(error, kind):
            return refusal(address, status)
    if isinstance(error, socket.gaierror | UnicodeError):
        return VideoError(
            "its host name is not known: check the part between the password or // and the path"
        )
    if isinstance(error, ConnectionRefusedError):
        return VideoError(f"Connection refused: check the host, and the port ({address.port})")
    if isinstance(error, av.ExitError | TimeoutError):
        return VideoError(no_answer(network.TIMEOUT_SECONDS))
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
    """The algorithm of the last digest that the camera offers, which is the one that FFmpeg takes."""
    parts = urlsplit(address.url_without_credentials)
    request = f"DESCRIBE {parts.geturl()}" if address.kind is Kind.RTSP else f"GET {parts.path or '/'}"
    with contextlib.suppress(OSError, VideoError):
        head = address.ask(request, tls.context_for(address))
        digests = [line for line in head if re.match(r"www-authenticate:\s*digest", line, re.IGNORECASE)]
        if digests and (found := _SHA_DIGEST.search(digests[-1])):
            return found[1].upper()
    return None
