"""A camera's address, and plain requests to it that carry no password."""

import socket
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.redaction import TLS_SETTING, secret_spans
from tracklane.pipeline.domain.sources import TLS_SCHEMES, Kind, kind_of, parse_fingerprint

TIMEOUT_SECONDS = 5.0
"""A camera that is silent so long is offline."""
HANDSHAKE_SECONDS = 60.0
"""How long an attempt to connect goes on. Some cameras and recorders take half a minute to start a stream."""
_DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "rtmp": 1935, "rtmps": 443, "http": 80, "https": 443}
_MAX_HEAD_LINES, _MAX_LINE_BYTES = 100, 8192


class Trust(NamedTuple):
    """Which certificate a camera must show. By default, one that the system trusts for its host name."""

    ca_file: str | None = None
    fingerprint: bytes | None = None
    insecure: bool = False


class Address(NamedTuple):
    """A camera's expanded URL, taken apart."""

    url: str
    """What FFmpeg opens. It may hold a password."""
    kind: Kind
    host: str
    port: int
    credentials: str
    """`user:password`, percent-encoded, or empty."""
    trust: Trust | None
    """None without TLS."""

    @classmethod
    def of(cls, location: str) -> "Address":
        """Raises `UserError`, in words that name the part that is wrong but do not quote it."""
        setting = TLS_SETTING.search(location)
        url = location[: setting.start()] if setting else location
        try:
            parts = urlsplit(url)
            port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
        except ValueError:
            raise UserError("its host or port is malformed; check the part before the path") from None
        if not parts.hostname or not port:
            raise UserError(f"it names no {'port' if parts.hostname else 'host'}")
        trust = None
        if parts.scheme in TLS_SCHEMES and setting:
            fingerprint = parse_fingerprint(setting["fingerprint"]) if setting["fingerprint"] else None
            trust = Trust(setting["ca"], fingerprint, bool(setting["insecure"]))
        elif parts.scheme in TLS_SCHEMES:
            trust = Trust()
        elif setting:
            raise UserError(f"only {', '.join(TLS_SCHEMES)} have a certificate, and {parts.scheme} has none")
        return cls(url, kind_of(url), parts.hostname, port, parts.netloc.rpartition("@")[0], trust)

    @property
    def secrets(self) -> list[str]:
        """Its passwords, whether in the credentials, the path or the query."""
        return [self.url[start:end] for start, end in secret_spans(self.url)]

    @property
    def url_without_credentials(self) -> str:
        return self.url.replace(f"{self.credentials}@", "", 1) if self.credentials else self.url

    def connect(self, context: ssl.SSLContext | None = None) -> socket.socket:
        """Over TCP, and with a `context` over TLS."""
        plain = socket.create_connection((self.host, self.port), TIMEOUT_SECONDS)
        if context is None:
            return plain
        with plain:  # Wrapping takes its descriptor over.
            return context.wrap_socket(plain, server_hostname=self.host)

    def ask(self, request: str, context: ssl.SSLContext | None = None) -> list[str]:
        """The status line and headers of the reply to a request such as `OPTIONS *`, in RTSP or HTTP."""
        version = "RTSP/1.0" if self.kind is Kind.RTSP else "HTTP/1.0"
        host = f"[{self.host}]" if ":" in self.host else self.host
        head: list[str] = []
        with self.connect(context) as connection, connection.makefile("rb") as reply:
            connection.sendall(f"{request} {version}\r\nCSeq: 1\r\nHost: {host}:{self.port}\r\n\r\n".encode())
            while len(head) < _MAX_HEAD_LINES and (line := reply.readline(_MAX_LINE_BYTES).strip()):
                head.append(line.decode("latin-1"))
        return head
