"""Calls an SRT source through the system's libsrt, which PyAV's wheels leave out."""

import ctypes
import ctypes.util
import functools
import socket
import sys
from typing import Self
from urllib.parse import unquote

from tracklane.pipeline.video import network
from tracklane.pipeline.video.diagnosis import no_answer
from tracklane.pipeline.video.errors import PasswordRefused, VideoError
from tracklane.pipeline.video.network import Address

# From srt.h.
_RCVTIMEO, _LATENCY, _PASSPHRASE, _CONNTIMEO, _STREAMID = 14, 23, 26, 36, 46
_REJECTED_SECRET = 10, 11, 1401, 1403
_REJECTED_TIMEOUT = 16
_LOG_NOTHING = 0
_MAX_MESSAGE_BYTES = 1500


@functools.cache
def _library() -> ctypes.CDLL:
    paths = map(ctypes.util.find_library, ("srt", "srt-gnutls", "srt-openssl"))
    if not (path := next(filter(None, paths), None)):
        raise VideoError("SRT needs libsrt; on Debian and Ubuntu, install the package libsrt1.5-gnutls")
    library = ctypes.CDLL(path)
    library.srt_startup()
    library.srt_setloglevel(_LOG_NOTHING)
    return library


class SrtStream:
    """The MPEG-TS bytes of a listener, as a file that FFmpeg can read.

    The URL's `streamid`, `passphrase` and `latency` (in microseconds) mean what they do to FFmpeg.
    """

    def __init__(self, address: Address) -> None:
        self._library = _library()
        self._socket: int = self._library.srt_create_socket()
        self._buffer = ctypes.create_string_buffer(_MAX_MESSAGE_BYTES)
        self._unread = b""
        try:
            self._configure(address.url.partition("?")[2])
            self._connect(address)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, size: int) -> bytes:
        """Empty once the connection is cut or has fallen silent."""
        if not self._unread:
            length = self._library.srt_recvmsg(self._socket, self._buffer, _MAX_MESSAGE_BYTES)
            self._unread = self._buffer.raw[: max(length, 0)]
        taken, self._unread = self._unread[:size], self._unread[size:]
        return taken

    def close(self) -> None:
        self._library.srt_close(self._socket)

    def _configure(self, query: str) -> None:
        given = {
            key.lower(): unquote(value) for key, _, value in (p.partition("=") for p in query.split("&"))
        }
        if given.get("mode", "caller") != "caller":
            raise VideoError(
                "Tracklane calls an SRT source, so set the source to listen and leave out `mode`"
            )
        for option in (_CONNTIMEO, _RCVTIMEO):
            self._set(option, round(network.TIMEOUT_SECONDS * 1000))
        if "latency" in given and not (
            given["latency"].isdecimal() and self._set(_LATENCY, int(given["latency"]) // 1000)
        ):
            raise VideoError("its latency is not a number of microseconds")
        if "streamid" in given and not self._set(_STREAMID, given["streamid"].encode()):
            raise VideoError("its streamid is longer than 512 bytes")
        if "passphrase" in given and not self._set(_PASSPHRASE, given["passphrase"].encode()):
            raise VideoError("its passphrase must have 10 to 79 characters")

    def _set(self, option: int, value: int | bytes) -> bool:
        data = value if isinstance(value, bytes) else bytes(ctypes.c_int(value))
        return bool(self._library.srt_setsockflag(self._socket, option, data, len(data)) == 0)

    def _connect(self, address: Address) -> None:
        family, *_, peer = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_DGRAM)[0]
        sockaddr = family.to_bytes(2, sys.byteorder) + address.port.to_bytes(2)
        host = socket.inet_pton(family, str(peer[0]))
        sockaddr += host + bytes(8) if family == socket.AF_INET else bytes(4) + host + bytes(4)
        if self._library.srt_connect(self._socket, sockaddr, len(sockaddr)) >= 0:
            return
        reason = self._library.srt_getrejectreason(self._socket)
        if reason in _REJECTED_SECRET:
            raise PasswordRefused("the passphrase or password is refused, or is missing")
        if reason == _REJECTED_TIMEOUT:
            raise VideoError(no_answer(network.TIMEOUT_SECONDS))
        raise VideoError("it rejects the call: check the streamid and the passphrase")
