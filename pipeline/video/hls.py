"""Fetches the playlists and segments of HLS over HTTPS.

FFmpeg applies our choice of certificates only to the first playlist. The rest it would take unchecked in
PyAV 18, and refuse in 19.
"""

import base64
import io
import urllib.error
import urllib.request
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from tracklane.pipeline.video import diagnosis, network, tls
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.network import Address

OPTIONS = {"http_persistent": "0", "http_multiple": "0"}
"""Both need FFmpeg's own connections."""
_MAX_FILE_BYTES = 2**28


def is_secure_hls(address: Address) -> bool:
    parts = urlsplit(address.url)
    return parts.scheme == "https" and parts.path.lower().endswith((".m3u8", ".m3u"))


class HlsFetcher:
    """Serves as PyAV's `io_open`."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=tls.context_for(address)),
            urllib.request.HTTPCookieProcessor(),
        )
        self.url = self._fetch(address.url_without_credentials, {})[0]
        """Of the first playlist after any redirects, from which its relative links start."""

    def __call__(self, url: str, _flags: int, options: dict[str, str]) -> io.BytesIO:
        return io.BytesIO(self._fetch(url, options)[1])

    def _fetch(self, url: str, options: dict[str, str]) -> tuple[str, bytes]:
        address, parts = self._address, urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise VideoError("its segments are encrypted, or not on the web")
        request = urllib.request.Request(url)
        if address.credentials and (parts.scheme, parts.hostname) == ("https", address.host):
            proof = base64.b64encode(unquote(address.credentials).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {proof}")
        if "end_offset" in options:
            request.add_header("Range", f"bytes={options.get('offset', 0)}-{int(options['end_offset']) - 1}")
        try:
            with self._opener.open(request, timeout=network.HANDSHAKE_SECONDS) as reply:
                return reply.url, reply.read(_MAX_FILE_BYTES)
        except urllib.error.HTTPError as error:
            raise diagnosis.refusal(address, error.code) from None
        except (OSError, HTTPException) as error:
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise diagnosis.explain(address, cause) from None
