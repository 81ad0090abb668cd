"""Interprets a camera's source (a URL, path or device): its kind, its variables, and typing mistakes."""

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
"""Matches what percent-encoded credentials cannot hold, and so shows that they were typed raw."""
_VARIABLE_OR_LITERAL = re.compile(rf"{VARIABLE.pattern}|(?:(?!{VARIABLE.pattern}).)+", re.DOTALL)
"""Matches one variable, with its name as group 1, or else the text up to the next one."""
_FINGERPRINT = re.compile(r"(?:sha-?256:)?((?:[0-9a-f]{2}[: ]?){32})", re.IGNORECASE)


class Kind(Enum):
    """The kind of a source: a network protocol, a capture device, or a file, folder or pattern."""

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
    """Returns a source's kind. Raises `UserError` for a URL of an unknown scheme."""
    if url := URL.fullmatch(source):
        scheme = url[1].lower()
        if scheme not in _SCHEMES:
            raise UserError(
                f"Cannot read {redact(source)}: a URL must start with one of {', '.join(sorted(_SCHEMES))}."
            )
        return _SCHEMES[scheme]
    return Kind.DEVICE if _DEVICE.fullmatch(source) and not Path(source).is_dir() else Kind.PATH


def has_variables(source: str) -> bool:
    """Returns whether a source holds a `${VARIABLE}`."""
    return bool(VARIABLE.search(source))


def check_source(source: str, folder: Path = Path()) -> None:
    """Refuses a camera's address that is mistyped, and says in which part. Paths start from `folder`."""
    if len(source) > MAX_SOURCE_LENGTH:
        raise UserError(f"A source has at most {MAX_SOURCE_LENGTH} characters.")
    url = URL.fullmatch(source)
    if not url:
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


def with_absolute_paths(source: str, folder: Path = Path()) -> str:
    """Returns a source with its paths made absolute from `folder`, so that all processes find its files."""

    def absolute(path: str) -> str:
        return path if has_variables(path) else str((folder / Path(path).expanduser()).absolute())

    if kind_of(source) is Kind.PATH:
        return absolute(source)
    setting = TLS_SETTING.search(source)
    if setting and setting["ca"]:
        return source[: setting.start("ca")] + absolute(setting["ca"])
    return source


def parse_fingerprint(text: str) -> bytes:
    """Returns the bytes of a SHA-256 fingerprint that is written in hexadecimal, with or without colons."""
    match = _FINGERPRINT.fullmatch(text)
    if not match:
        raise UserError("#fingerprint= takes a certificate's SHA-256, which is 64 hexadecimal digits")
    return bytes.fromhex(match[1].replace(":", ""))


def expand(source: str) -> str:
    """Returns the location to open for a source: variables filled in, and credentials percent-encoded."""
    return readings(source)[0]


def readings(source: str) -> list[str]:
    """Returns the one or two locations that a source may mean, the likelier first.

    Each has its variables filled in and its credentials percent-encoded. There can be two because a typed
    password may be raw or already encoded: `%41` may mean itself or `A`.
    """
    if whole_variable := VARIABLE.fullmatch(source):
        source = _value_of(whole_variable)
    url = URL.fullmatch(source)
    if not url:
        return [fill_variables(source)]
    scheme, after_scheme = url[1].lower(), url[2]
    credentials, at, address = after_scheme.rpartition("@")
    has_password = ":" in credentials.partition("/")[0] and _HOST_THEN_PATH.match(f"{address}/")
    at_is_in_path = _HOST_THEN_PATH.match(credentials) and not has_password
    if not at or scheme == "srt" or at_is_in_path:
        return [f"{scheme}://{fill_variables(after_scheme)}"]

    as_raw = f"{scheme}://{_encode_credentials(credentials, str)}@{fill_variables(address)}"
    as_encoded = f"{scheme}://{_encode_credentials(credentials, unquote)}@{fill_variables(address)}"
    if as_raw == as_encoded:
        return [as_raw]
    decoded = unquote(credentials)
    looks_raw = _NEVER_IN_ENCODED.search(credentials) or "\ufffd" in decoded or not decoded.isprintable()
    return [as_raw, as_encoded] if looks_raw else [as_encoded, as_raw]


def _encode_credentials(credentials: str, decode: Callable[[str], str]) -> str:
    """Returns `USER:PASSWORD` percent-encoded, with its variables filled in.

    The text outside variables goes through `decode` first.
    """

    def fill(text: str) -> str:
        # Variables are found before decoding, or `%24%7BX%7D` would be one that no check has seen.
        return _VARIABLE_OR_LITERAL.sub(lambda part: _value_of(part) if part[1] else decode(part[0]), text)

    return ":".join(quote(fill(part), safe="") for part in credentials.split(":", 1))


def fill_variables(text: str) -> str:
    """Returns text with each `${VARIABLE}` replaced by its value. One that is not set is a `UserError`."""
    return VARIABLE.sub(_value_of, text)


def _value_of(variable: re.Match[str]) -> str:
    """Returns the value of the environment variable that a match of `VARIABLE` names."""
    name = variable[1]
    if name not in os.environ:
        raise UserError(f"The environment variable {name} is not set.")
    return os.environ[name]


def default_name(source: str) -> str:
    """Names a camera after its file, folder or device, or its URL's host and last path segment."""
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
    # What is left is a pattern, such as `ch01_*`.
    return local.stem.replace("*", "").strip("-_. ") or local.absolute().parent.name
