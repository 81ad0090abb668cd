"""A camera's parsed URL, and simple requests to the camera that carry no password."""

import socket
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.redaction import TLS_SETTING, secret_spans
from tracklane.pipeline.domain.sources import TLS_SCHEMES, Kind, kind_of, parse_fingerprint
from tracklane.pipeline.video.network import timeouts

_DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "rtmp": 1935, "rtmps": 443, "http": 80, "https": 443}
_MAX_HEAD_LINES = 100
_MAX_LINE_BYTES = 8192


class Trust(NamedTuple):
    """Which certificate a camera must show. By default, one that the system trusts for its host name."""

    ca_file: str | None = None
    fingerprint: bytes | None = None
    """The SHA-256 digest of the only certificate that is accepted."""
    insecure: bool = False


class Address(NamedTuple):
    """The parts of a camera's URL, with its `${VARIABLE}`s filled in."""

    url: str
    """The URL that FFmpeg opens, without our `#` setting. It may hold a password."""
    kind: Kind
    host: str
    port: int
    credentials: str
    """`user:password`, percent-encoded, or empty."""
    trust: Trust | None
    """Which certificate to accept. None if the protocol has no TLS."""

    @classmethod
    def of(cls, location: str) -> "Address":
        """Parses a URL. Raises a `UserError` that names the faulty part but does not quote it."""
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
            trust = Trust(ca_file=setting["ca"], fingerprint=fingerprint, insecure=bool(setting["insecure"]))
        elif parts.scheme in TLS_SCHEMES:
            trust = Trust()
        elif setting:
            raise UserError(f"only {', '.join(TLS_SCHEMES)} have a certificate, and {parts.scheme} has none")
        credentials, _, _ = parts.netloc.rpartition("@")
        return cls(
            url=url, kind=kind_of(url), host=parts.hostname, port=port, credentials=credentials, trust=trust
        )

    @property
    def secrets(self) -> list[str]:
        """The URL's passwords, whether in the credentials, the path or the query."""
        return [self.url[start:end] for start, end in secret_spans(self.url)]

    @property
    def url_without_credentials(self) -> str:
        return self.url.replace(f"{self.credentials}@", "", 1) if self.credentials else self.url

    def connect(self, context: ssl.SSLContext | None = None) -> socket.socket:
        """Opens a TCP connection to the camera, with TLS if there is a `context`."""
        plain = socket.create_connection((self.host, self.port), timeouts.SILENCE_SECONDS)
        if context is None:
            return plain
        with plain:  # Wrapping takes its descriptor over.
            return context.wrap_socket(plain, server_hostname=self.host)

    def request(self, request: str, context: ssl.SSLContext | None = None) -> list[str]:
        """Sends an RTSP or HTTP request such as `OPTIONS *`. Returns the reply's status line and headers."""
        version = "RTSP/1.0" if self.kind is Kind.RTSP else "HTTP/1.0"
        host = f"[{self.host}]" if ":" in self.host else self.host
        head: list[str] = []
        with self.connect(context) as connection, connection.makefile("rb") as reply:
            connection.sendall(f"{request} {version}\r\nCSeq: 1\r\nHost: {host}:{self.port}\r\n\r\n".encode())
            while len(head) < _MAX_HEAD_LINES and (line := reply.readline(_MAX_LINE_BYTES).strip()):
                head.append(line.decode("latin-1"))
        return head
