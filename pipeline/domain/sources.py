"""What a SOURCE names: its kind, the variables in it, and the mistakes that people make in typing one."""

import os
import re
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from urllib.parse import quote, unquote

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.redaction import (
    TLS_SETTING,
    URL,
    VARIABLE,
    lacks_at_sign,
    looks_like_address,
    redact,
)

MAX_SOURCE_LENGTH = 8192
_DEVICE = re.compile(r"\d{1,3}|/dev/(video\d+|v4l/.+)")
_HOST_THEN_PATH = re.compile(r"([\w-]+(\.[\w-]+)+|localhost|\[[0-9a-fA-F:]+\])(:\d+)?/")
_NEVER_IN_ENCODED = re.compile(r"[@#/?]|%(?![0-9a-fA-F]{2})")
_FINGERPRINT = re.compile(r"(?:sha-?256:)?((?:[0-9a-f]{2}[: ]?){32})", re.IGNORECASE)


class Kind(Enum):
    RTSP = "rtsp"
    RTMP = "rtmp"
    SRT = "srt"
    HTTP = "http"
    DEVICE = "device"
    PATH = "path"

    @property
    def on_network(self) -> bool:
        return self not in (Kind.DEVICE, Kind.PATH)


TLS_SCHEMES = {"rtsps": Kind.RTSP, "rtmps": Kind.RTMP, "https": Kind.HTTP}
_SCHEMES = {kind.value: kind for kind in Kind if kind.on_network} | TLS_SCHEMES


def kind_of(source: str) -> Kind:
    if url := URL.fullmatch(source):
        if url[1].lower() not in _SCHEMES:
            raise UserError(
                f"Cannot read {redact(source)}: a URL must start with one of {', '.join(sorted(_SCHEMES))}."
            )
        return _SCHEMES[url[1].lower()]
    return Kind.DEVICE if _DEVICE.fullmatch(source) and not Path(source).is_dir() else Kind.PATH


def has_variables(source: str) -> bool:
    return bool(VARIABLE.search(source))


def check_source(source: str, folder: Path = Path()) -> None:
    """Refuses a camera's address that is mistyped, and says in which part. Paths start from `folder`."""
    if len(source) > MAX_SOURCE_LENGTH:
        raise UserError(f"A source has at most {MAX_SOURCE_LENGTH} characters.")
    if not (url := URL.fullmatch(source)):
        if looks_like_address(source) and not os.path.lexists(folder / Path(source).parts[0]):
            address = re.sub(r"^(rtsps?|rtmps?|https?|srt)\W+", "", source, flags=re.IGNORECASE)
            raise UserError(
                "That source is no file or folder. A camera's address starts with rtsp:// or the like, "
                f"as in {redact(f'rtsp://{address}')}"
            )
    elif lacks_at_sign(url[2]):
        raise UserError(
            f"Cannot read {redact(source)}: what follows the colon is no port number. "
            "A password ends with @, as in rtsp://USER:PASSWORD@HOST:PORT/PATH"
        )


def stored_form(source: str, folder: Path = Path()) -> str:
    """The source with its paths made absolute from `folder`, so that every process finds the same files."""

    def absolute(path: str) -> str:
        return path if has_variables(path) else str((folder / Path(path).expanduser()).absolute())

    if kind_of(source) is Kind.PATH:
        return absolute(source)
    if (setting := TLS_SETTING.search(source)) and setting["ca"]:
        return source[: setting.start("ca")] + absolute(setting["ca"])
    return source


def parse_fingerprint(text: str) -> bytes:
    """A SHA-256 fingerprint in hexadecimal, with or without colons."""
    if not (found := _FINGERPRINT.fullmatch(text)):
        raise UserError("#fingerprint= takes a certificate's SHA-256, which is 64 hexadecimal digits")
    return bytes.fromhex(found[1].replace(":", ""))


def expand(source: str) -> str:
    """What to open: `${VARIABLE}` filled in, and the user name and password percent-encoded."""
    return readings(source)[0]


def readings(source: str) -> list[str]:
    """Like `expand`. A typed `%41` may mean itself or `A`, so there may be two: the likelier is first."""
    if whole := VARIABLE.fullmatch(source):
        source = _variable(whole)
    if not (url := URL.fullmatch(source)):
        return [VARIABLE.sub(_variable, source)]
    scheme = url[1].lower()
    credentials, at, address = url[2].rpartition("@")
    has_password = ":" in credentials.partition("/")[0] and _HOST_THEN_PATH.match(f"{address}/")
    if not at or scheme == "srt" or (_HOST_THEN_PATH.match(credentials) and not has_password):
        return [f"{scheme}://{VARIABLE.sub(_variable, url[2])}"]

    def read(decode: Callable[[str], str]) -> str:
        def fill(text: str) -> str:
            # Variables are found before decoding, or `%24%7BX%7D` would be one that no check has seen.
            return re.sub(
                rf"{VARIABLE.pattern}|(?:(?!{VARIABLE.pattern}).)+",
                lambda part: _variable(part) if part[1] else decode(part[0]),
                text,
                flags=re.DOTALL,
            )

        encoded = ":".join(quote(fill(part), safe="") for part in credentials.split(":", 1))
        return f"{scheme}://{encoded}@{VARIABLE.sub(_variable, address)}"

    decoded = unquote(credentials)
    raw = _NEVER_IN_ENCODED.search(credentials) or "\ufffd" in decoded or not decoded.isprintable()
    return list(dict.fromkeys([read(str), read(unquote)] if raw else [read(unquote), read(str)]))


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise UserError(f"The environment variable {match[1]} is not set.")
    return os.environ[match[1]]


def default_name(source: str) -> str:
    """A file's stem, a folder's or device's name, or a URL's host and last path segment."""
    if URL.fullmatch(source):
        address = TLS_SETTING.sub("", redact(source)).partition("://")[2].rpartition("@")[2]
        host, _, path = address.partition("?")[0].partition("/")
        last = "" if "=" in path else Path(path).stem  # Some cameras take their password in the path.
        return re.sub(r"[^\w.]+", "-", f"{host.rsplit(':', 1)[0]}-{last}").strip("-") or "camera"
    if kind_of(source) is Kind.DEVICE and source.isdigit():
        return f"video{source}"
    local = Path(source)
    if local.is_dir():
        return local.resolve().name
    if local.exists():
        return local.stem
    return local.stem.replace("*", "").strip("-_. ") or local.absolute().parent.name  # It is a pattern.
