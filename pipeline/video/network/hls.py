"""Fetches the playlists and segments of HLS over HTTPS.

FFmpeg applies our choice of certificates only to the first playlist. It would accept all other files
unchecked in PyAV 18, and refuse them in PyAV 19.
"""

import base64
import io
import urllib.error
import urllib.request
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.network import diagnosis, timeouts, tls
from tracklane.pipeline.video.network.address import Address

OPTIONS = {"http_persistent": "0", "http_multiple": "0"}
"""Turns off the two features of FFmpeg's HLS demuxer that need FFmpeg's own connections."""
_MAX_FILE_BYTES = 2**28


def is_secure_hls(address: Address) -> bool:
    """Returns whether the address is that of an HLS playlist over HTTPS."""
    parts = urlsplit(address.url)
    return parts.scheme == "https" and parts.path.lower().endswith((".m3u8", ".m3u"))


class HlsFetcher:
    """Downloads the files of one HLS stream for FFmpeg. Pass it to `av.open` as `io_open`."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=tls.context_for(address)),
            urllib.request.HTTPCookieProcessor(),
        )
        self.url, _ = self._fetch(address.url_without_credentials, {})
        """The first playlist's URL after any redirects, which is where its relative links start."""

    def __call__(self, url: str, _flags: int, options: dict[str, str]) -> io.BytesIO:
        _, content = self._fetch(url, options)
        return io.BytesIO(content)

    def _fetch(self, url: str, options: dict[str, str]) -> tuple[str, bytes]:
        """Returns the URL after redirects, and the content. `options` are FFmpeg's, with any byte range."""
        address, parts = self._address, urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise VideoError("its segments are encrypted, or not on the web")
        request = urllib.request.Request(url)
        if address.credentials and (parts.scheme, parts.hostname) == ("https", address.host):
            token = base64.b64encode(unquote(address.credentials).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        if "end_offset" in options:
            request.add_header("Range", f"bytes={options.get('offset', 0)}-{int(options['end_offset']) - 1}")
        try:
            with self._opener.open(request, timeout=timeouts.HANDSHAKE_SECONDS) as reply:
                return reply.url, reply.read(_MAX_FILE_BYTES)
        except urllib.error.HTTPError as error:
            raise diagnosis.explain_status(address, error.code) from None
        except (OSError, HTTPException) as error:
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise diagnosis.explain(address, cause) from None
