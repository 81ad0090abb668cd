"""What a SOURCE names, and how it is shown without its password."""

import os
import re
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from urllib.parse import quote, unquote

from engines.errors import UserError

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://(.*)", re.DOTALL)
_DEVICE = re.compile(r"\d{1,3}|/dev/(video\d+|v4l/.+)")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HOST_THEN_PATH = re.compile(r"([\w-]+(\.[\w-]+)+|localhost|\[[0-9a-fA-F:]+\])(:\d+)?/")
_SECRET_PARAMETER = re.compile(r"((?:pass(?:word|wd)?|pwd|pw|pas|token|secret|key|auth|sig\w*)=)[^&]*", re.I)
_NEVER_IN_ENCODED = re.compile(r"[@#/?]|%(?![0-9a-fA-F]{2})")
ANNOTATED = ".annotated.mp4"
"""Ends the names of the videos that we write. In a folder they are no recordings."""
_HIDDEN = "***"
_RECORDING_SUFFIXES = {
    *(".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v"),
    *(".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
}


class Kind(Enum):
    RTSP = "rtsp"
    HTTP = "http"
    DEVICE = "device"
    PATH = "path"


_SCHEMES = {"rtsp": Kind.RTSP, "rtsps": Kind.RTSP, "http": Kind.HTTP, "https": Kind.HTTP}


def kind_of(source: str) -> Kind:
    if url := _URL.fullmatch(source):
        if url[1].lower() not in _SCHEMES:
            raise UserError(
                f"Cannot read {redact(source)}: a URL must start with rtsp, rtsps, http or https."
            )
        return _SCHEMES[url[1].lower()]
    return Kind.DEVICE if _DEVICE.fullmatch(source) and not Path(source).is_dir() else Kind.PATH


def has_variables(source: str) -> bool:
    return bool(_VARIABLE.search(source))


def stored_form(source: str) -> str:
    if has_variables(source) or kind_of(source) is not Kind.PATH:
        return source
    return str(Path(source).expanduser().absolute())


def redact(source: str) -> str:
    """Errs on the side of hiding: a raw password may hold any character, `/` and `@` too."""
    if not (url := _URL.search(source)):
        return re.sub(r":.*@", f":{_HIDDEN}@", source)
    credentials, at, address = url[2].rpartition("@")
    if _SECRET_PARAMETER.search(credentials.partition("/")[2]):  # The `@` may be inside that secret.
        return source[: url.start(2)] + _HIDDEN
    user, colon, _ = credentials.partition(":")
    shown = f"{user}:{_HIDDEN}" if colon else _HIDDEN * bool(at)
    return source[: url.start(2)] + _SECRET_PARAMETER.sub(rf"\1{_HIDDEN}", f"{shown}{at}{address}")


def without_secrets(source: str, variable: str) -> tuple[str, list[str]]:
    """The source with `${variable}` for a password that was typed in, and the variables that this made."""
    names: list[str] = []

    def stand_in(secret: str) -> str:
        if _VARIABLE.fullmatch(secret):
            return secret
        names.append(f"{variable}_{len(names) + 1}" if names else variable)
        return f"${{{names[-1]}}}"

    shown = redact(source).split(_HIDDEN)
    secrets = re.fullmatch("(.*)".join(map(re.escape, shown)), source, re.DOTALL)
    assert secrets, "redacting only replaces"
    filled = (stand_in(secret) + after for secret, after in zip(secrets.groups(), shown[1:], strict=True))
    return shown[0] + "".join(filled), names


def expand(source: str) -> str:
    """What to open: `${VARIABLE}` filled in, and the user name and password percent-encoded."""
    return readings(source)[0]


def readings(source: str) -> list[str]:
    """Like `expand`. A typed `%41` may mean itself or `A`, so there may be two: the likelier is first."""
    if whole := _VARIABLE.fullmatch(source):
        source = _variable(whole)
    if not (url := _URL.fullmatch(source)):
        return [_VARIABLE.sub(_variable, source)]
    scheme = url[1].lower()
    credentials, at, address = url[2].rpartition("@")
    has_password = ":" in credentials.partition("/")[0] and _HOST_THEN_PATH.match(f"{address}/")
    if not at or (_HOST_THEN_PATH.match(credentials) and not has_password):
        return [f"{scheme}://{_VARIABLE.sub(_variable, url[2])}"]

    def read(decode: Callable[[str], str]) -> str:
        # A variable's value is never percent-encoded.
        parts = (_VARIABLE.sub(_variable, decode(part)) for part in credentials.split(":", 1))
        encoded = ":".join(quote(part, safe="") for part in parts)
        return f"{scheme}://{encoded}@{_VARIABLE.sub(_variable, address)}"

    decoded = unquote(credentials)
    raw = _NEVER_IN_ENCODED.search(credentials) or "\ufffd" in decoded or not decoded.isprintable()
    return list(dict.fromkeys([read(str), read(unquote)] if raw else [read(unquote), read(str)]))


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise UserError(f"The environment variable {match[1]} is not set.")
    return os.environ[match[1]]


def default_name(source: str) -> str:
    """A file's stem, a folder's or device's name, or a URL's host and last path segment."""
    if _URL.fullmatch(source):
        host, _, path = redact(source).partition("://")[2].rpartition("@")[2].partition("?")[0].partition("/")
        last = "" if "=" in path else Path(path).stem  # Some cameras take their password in the path.
        return re.sub(r"[^\w.]+", "-", f"{host.rsplit(':', 1)[0]}-{last}").strip("-") or "camera"
    if kind_of(source) is Kind.DEVICE and source.isdigit():
        return f"video{source}"
    local = Path(source)
    return local.resolve().name if local.is_dir() else local.stem


def file_name(location: str) -> str:
    """Tells a recorded source's files apart. A URL is its only one, and may hold a password."""
    return Path(location).name if kind_of(location) is Kind.PATH else ""


def recordings(location: str) -> list[str]:
    """The files of a recorded source in playing order: itself, or a folder's videos by name."""
    if kind_of(location) is not Kind.PATH:
        return [location]
    path = Path(location).absolute()
    if not path.exists():
        raise UserError(f"{redact(location)}: no such file or folder.")
    if not path.is_dir():
        return [str(path)]
    videos = [
        str(file)
        for file in path.iterdir()
        if file.suffix.lower() in _RECORDING_SUFFIXES
        and not file.name.startswith(".")
        and not file.name.endswith(ANNOTATED)
    ]
    if not videos:
        raise UserError(f"The folder {location} holds no video files.")
    from natsort import natsorted, ns

    return natsorted(videos, alg=ns.PATH | ns.IGNORECASE)
