"""What a SOURCE names, and how it is shown without its password."""

import os
import re
from enum import Enum
from pathlib import Path
from urllib.parse import quote, unquote

from engines.errors import UserError

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://(.*)", re.DOTALL)
_DEVICE = re.compile(r"\d{1,3}|/dev/(video\d+|v4l/.+)")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HOST_THEN_PATH = re.compile(r"([\w-]+(\.[\w-]+)+|localhost|\[[0-9a-fA-F:]+\])(:\d+)?/")
_SECRET_PARAMETER = re.compile(r"((?:pass(?:word|wd)?|pwd|pw|pas|token|secret|key|auth|sig\w*)=)[^&]*", re.I)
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


def redact(source: str) -> str:
    """Errs on the side of hiding: a raw password may hold any character, `/` and `@` too."""
    if not (url := _URL.search(source)):
        return re.sub(r":.*@", ":***@", source)
    credentials, at, address = url[2].rpartition("@")
    if _SECRET_PARAMETER.search(credentials.partition("/")[2]):  # The `@` may be inside that secret.
        return source[: url.start(2)] + "***"
    user, colon, _ = credentials.partition(":")
    shown = f"{user}:***" if colon else "***" * bool(at)
    return source[: url.start(2)] + _SECRET_PARAMETER.sub(r"\1***", f"{shown}{at}{address}")


def expand(source: str) -> str:
    """What to open: `${VARIABLE}` filled in, and the user name and password percent-encoded."""
    if whole := _VARIABLE.fullmatch(source):
        source = _variable(whole)
    if not (url := _URL.fullmatch(source)):
        return _VARIABLE.sub(_variable, source)
    credentials, at, address = url[2].rpartition("@")
    if not at or _HOST_THEN_PATH.match(credentials):
        return f"{url[1].lower()}://{_VARIABLE.sub(_variable, url[2])}"
    # What was typed may be percent-encoded already. A variable's value never is.
    parts = (_VARIABLE.sub(_variable, unquote(part)) for part in credentials.split(":", 1))
    encoded = ":".join(quote(part, safe="") for part in parts)
    return f"{url[1].lower()}://{encoded}@{_VARIABLE.sub(_variable, address)}"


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
        if file.suffix.lower() in _RECORDING_SUFFIXES and not file.name.startswith(".")
    ]
    if not videos:
        raise UserError(f"The folder {location} holds no video files.")
    from natsort import natsorted, ns

    return natsorted(videos, alg=ns.PATH | ns.IGNORECASE)
