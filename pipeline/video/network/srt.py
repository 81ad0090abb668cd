"""Reads an SRT source through the system's libsrt, which PyAV's wheels leave out."""

import ctypes
import ctypes.util
import functools
import socket
import sys
from typing import Self
from urllib.parse import unquote

from tracklane.pipeline.video.errors import PasswordRefused, VideoError
from tracklane.pipeline.video.network import timeouts
from tracklane.pipeline.video.network.address import Address

# Socket options, reasons for a rejection and a log level, from srt.h.
_RCVTIMEO = 14
_LATENCY = 23
_PASSPHRASE = 26
_CONNTIMEO = 36
_STREAMID = 46
_REJECTED_SECRET = 10, 11, 1401, 1403
_REJECTED_TIMEOUT = 16
_LOG_NOTHING = 0
_MAX_MESSAGE_BYTES = 1500


@functools.cache
def _library() -> ctypes.CDLL:
    """Loads and starts libsrt, once for each process."""
    paths = map(ctypes.util.find_library, ("srt", "srt-gnutls", "srt-openssl"))
    if not (path := next(filter(None, paths), None)):
        raise VideoError("SRT needs libsrt; on Debian and Ubuntu, install the package libsrt1.5-gnutls")
    library = ctypes.CDLL(path)
    library.srt_startup()
    library.srt_setloglevel(_LOG_NOTHING)
    return library


class SrtStream:
    """A connection to an SRT listener, as a file of MPEG-TS bytes that FFmpeg can read.

    The URL's `streamid`, `passphrase` and `latency` (in microseconds) mean what they do to FFmpeg.
    """

    def __init__(self, address: Address) -> None:
        self._library = _library()
        self._socket: int = self._library.srt_create_socket()
        self._buffer = ctypes.create_string_buffer(_MAX_MESSAGE_BYTES)
        self._unread = b""
        try:
            _, _, query = address.url.partition("?")
            self._configure(query)
            self._connect(address)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, size: int) -> bytes:
        """Returns up to `size` bytes, or none once the connection is cut or has fallen silent."""
        if not self._unread:
            length = self._library.srt_recvmsg(self._socket, self._buffer, _MAX_MESSAGE_BYTES)
            self._unread = self._buffer.raw[: max(length, 0)]
        taken, self._unread = self._unread[:size], self._unread[size:]
        return taken

    def close(self) -> None:
        self._library.srt_close(self._socket)

    def _configure(self, query: str) -> None:
        """Sets the socket's options from the query of the URL."""
        pairs = (pair.partition("=") for pair in query.split("&"))
        given = {key.lower(): unquote(value) for key, _, value in pairs}
        if given.get("mode", "caller") != "caller":
            raise VideoError(
                "Tracklane calls an SRT source, so set the source to listen and leave out `mode`"
            )
        for option in (_CONNTIMEO, _RCVTIMEO):
            self._set(option, round(timeouts.SILENCE_SECONDS * 1000))
        if "latency" in given:
            microseconds = given["latency"]
            if not microseconds.isdecimal() or not self._set(_LATENCY, int(microseconds) // 1000):
                raise VideoError("its latency is not a number of microseconds")
        if "streamid" in given and not self._set(_STREAMID, given["streamid"].encode()):
            raise VideoError("its streamid is longer than 512 bytes")
        if "passphrase" in given and not self._set(_PASSPHRASE, given["passphrase"].encode()):
            raise VideoError("its passphrase must have 10 to 79 characters")

    def _set(self, option: int, value: int | bytes) -> bool:
        """Sets a socket option, and returns whether libsrt accepted the value."""
        data = value if isinstance(value, bytes) else bytes(ctypes.c_int(value))
        return bool(self._library.srt_setsockflag(self._socket, option, data, len(data)) == 0)

    def _connect(self, address: Address) -> None:
        sockaddr = _resolve(address)
        if self._library.srt_connect(self._socket, sockaddr, len(sockaddr)) >= 0:
            return
        reason = self._library.srt_getrejectreason(self._socket)
        if reason in _REJECTED_SECRET:
            raise PasswordRefused("the passphrase or password is refused, or is missing")
        if reason == _REJECTED_TIMEOUT:
            raise VideoError(timeouts.no_answer(timeouts.SILENCE_SECONDS))
        raise VideoError("it rejects the call: check the streamid and the passphrase")


def _resolve(address: Address) -> bytes:
    """Looks the host up, and returns it with the port as a C `sockaddr_in` or `sockaddr_in6`."""
    family, *_, (ip, *_) = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_DGRAM)[0]
    family_and_port = family.to_bytes(2, sys.byteorder) + address.port.to_bytes(2)
    host = socket.inet_pton(family, str(ip))
    if family == socket.AF_INET:
        return family_and_port + host + bytes(8)
    return family_and_port + bytes(4) + host + bytes(4)
