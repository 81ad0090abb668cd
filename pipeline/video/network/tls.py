"""Checks cameras' TLS certificates in the same way on every PyAV, whose own defaults vary.

FFmpeg checks the connection that carries the password and the video. When it refuses a certificate, we
connect again with Python's `ssl` to learn why.
"""

import contextlib
import functools
import hashlib
import ssl
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import certifi

from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.network.address import Address, Trust

_HOSTNAME_MISMATCH = 62, 64  # OpenSSL's codes, for a name and for an IP address.
_OUT_OF_DATE = 9, 10  # Not yet valid, and expired.


class _PinnedCertificate(NamedTuple):
    """The one certificate that a fingerprint allows."""

    pem: str
    name: str
    """A host name in the certificate. FFmpeg checks the name even when it is given that very certificate."""


@contextlib.contextmanager
def ffmpeg_options(address: Address) -> Iterator[dict[str, str]]:
    """Yields the options that make FFmpeg accept only the certificates that the address trusts.

    They may name a temporary file, so they are valid only until the block ends.
    """
    if (trust := address.trust) is None:
        yield {}
    elif trust.insecure:
        yield {"tls_verify": "0"}
    elif trust.fingerprint:
        pinned = _pinned(address)
        with tempfile.NamedTemporaryFile("w", suffix=".pem") as file:
            file.write(pinned.pem)
            file.flush()
            yield {"tls_verify": "1", "ca_file": file.name, "verifyhost": pinned.name}
    else:
        yield {"tls_verify": "1", "ca_file": _ca_file(trust)}


def context_for(address: Address) -> ssl.SSLContext | None:
    """Returns a context that accepts only the certificates that the address trusts. None without TLS."""
    if (trust := address.trust) is None:
        return None
    if trust.insecure:
        return unchecked_context()
    return _pinned_context(_pinned(address).pem) if trust.fingerprint else authorities_context(trust)


def authorities_context(trust: Trust) -> ssl.SSLContext:
    """Returns a context that trusts the CA file, or else the system's certificate authorities.

    Raises `VideoError` if the file cannot be used.
    """
    context = _client_context()
    try:
        context.load_verify_locations(_ca_file(trust))
    except OSError as error:
        cause = "it holds no certificate in PEM format" if isinstance(error, ssl.SSLError) else error.strerror
        raise VideoError(f"its CA file {trust.ca_file} cannot be used: {cause}") from None
    return context


def unchecked_context() -> ssl.SSLContext:
    """Returns a context that accepts any certificate."""
    context = _client_context()
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def check_certificate(address: Address) -> None:
    """Connects to the camera, and raises `VideoError` with the reason if its certificate is not trusted."""
    if address.trust and address.trust.fingerprint:
        _fetch_pinned(address)
    elif context := context_for(address):
        _handshake(address, context)


def _client_context() -> ssl.SSLContext:
    """Returns a context that trusts nothing yet, and is otherwise no stricter than FFmpeg.

    Cameras keep their old ciphers and home-made certificates for years.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _ca_file(trust: Trust) -> str:
    # PyAV's wheels look for the system's authorities only where Red Hat keeps them.
    return trust.ca_file or ssl.get_default_verify_paths().cafile or certifi.where()


def _pinned_context(pem: str) -> ssl.SSLContext:
    """Returns a context that trusts this one certificate, whatever host it names."""
    context = _client_context()
    context.check_hostname = False
    context.load_verify_locations(cadata=pem)
    return context


def _pinned(address: Address) -> _PinnedCertificate:
    """Returns the certificate that the address pins. It is fetched once for all of a host's streams."""
    return _fetch_pinned_once(address._replace(url="", credentials=""))


def _fetch_pinned(address: Address) -> _PinnedCertificate:
    """Fetches the camera's certificate. Raises `VideoError` unless it has the address's fingerprint."""
    assert address.trust
    shown = _fetch_certificate(address)
    if (fingerprint := hashlib.sha256(shown).digest()) != address.trust.fingerprint:
        raise VideoError(f"its certificate does not have the fingerprint given, but {fingerprint.hex()}")
    pem = ssl.DER_cert_to_PEM_cert(shown)
    fields = _handshake(address, _pinned_context(pem))
    names = [name for key, name in fields.get("subjectAltName", ()) if key in ("DNS", "IP Address")]
    names += [name for part in fields["subject"] for key, name in part if key == "commonName"]
    if not names:
        raise VideoError("its certificate is made out to no name, which FFmpeg needs; make a new one")
    return _PinnedCertificate(pem, names[0].replace("*", "camera"))


_fetch_pinned_once = functools.lru_cache(maxsize=1024)(_fetch_pinned)


def _fetch_certificate(address: Address) -> bytes:
    """Returns whatever certificate the camera shows, in DER."""
    with address.connect(unchecked_context()) as connection:
        assert isinstance(connection, ssl.SSLSocket)
        return connection.getpeercert(binary_form=True) or b""


def _handshake(address: Address, context: ssl.SSLContext) -> dict[str, Any]:
    """Connects, and returns the certificate's fields. Raises `VideoError` unless `context` trusts it."""
    try:
        with address.connect(context) as connection:
            assert isinstance(connection, ssl.SSLSocket)
            return dict(connection.getpeercert() or {})
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in _OUT_OF_DATE:
            raise VideoError(
                f"its {error.verify_message}; renew it on the camera, or end the URL with #insecure"
            ) from None
        cause = error.verify_message
        if error.verify_code in _HOSTNAME_MISMATCH:
            cause = "it is made out to another host name"
        raise VideoError(
            f"its certificate is not trusted ({cause}); end the URL with #ca=FILE, or if this is the "
            f"camera's own, with #fingerprint={hashlib.sha256(_fetch_certificate(address)).hexdigest()}"
        ) from None
