"""Finds the passwords in a source or Redis URL, so that they can be kept out of all that is shown.

It errs on the side of hiding: a password may be typed raw, with any character in it, and in a mistyped URL.
"""

import re
from collections.abc import Iterable

HIDDEN = "***"
URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]{0,30})://(.*)", re.DOTALL)
VARIABLE = re.compile(r"\$\{(\w+)\}")
TLS_SETTING = re.compile(
    r"#(?:(?P<insecure>insecure)|ca=(?P<ca>[^#@]+)|fingerprint=(?P<fingerprint>[^#@]+))\Z", re.IGNORECASE
)
"""Ends a URL, and says which certificate to trust."""

_SECRET_PARAMETER = re.compile(
    r"(?:(?:pass(?:word|wd|phrase)?|pwd|pw|pas|token|secret|key|auth|sig\w{0,20}"
    r"|streamid(?==[^&]{0,512}(?::|%3A)))=)([^&]*)",
    re.IGNORECASE,
)
_HOST = r"(?:\[[^\]]*\]|(?!(?:admin|root):)[^:/?#,]*)(?::(?:\d{1,5}|\$\{\w+\}))?"
_HOSTS = re.compile(rf"{_HOST}(?:,{_HOST})*(?:[/?#]|\Z)")
_ADDRESS_WITHOUT_SCHEME = re.compile(
    r"(?:rtsps?|rtmps?|https?|srt)[:;/\\]"  # A scheme with the wrong marks after it.
    r"|[\w.-]+:\S*@\S"  # A user and a password.
    r"|[^/]*\d(?:\.\d{1,3}){3}(?::\d+)?(?:/|\Z)"
    r"|[\w.-]+:\d+(?:/|\Z)"
    r"|(?:[\w.-]+:[^/]*|localhost|[\w-]+(?:\.[\w-]+)+)/",
    re.IGNORECASE,
)


def looks_like_address(text: str) -> bool:
    """Whether text that is no URL was meant as one, such as `admin:secret@10.0.0.5/main`."""
    return bool(_ADDRESS_WITHOUT_SCHEME.match(text))


def lacks_at_sign(address: str) -> bool:
    """Whether what follows `://` has a colon that only a password can explain, but no `@` to end that."""
    return "@" not in address and not _HOSTS.match(address)


def redact(source: str) -> str:
    """The source with `***` for each password."""
    for start, end in reversed(secret_spans(source)):
        source = source[:start] + HIDDEN + source[end:]
    return source


def secret_spans(source: str) -> list[tuple[int, int]]:
    """Where each password begins and ends, in order."""
    # After a colon, `://` may be part of a password.
    if (url := URL.search(source)) and not (":" in source[: url.start()] and looks_like_address(source)):
        setting = TLS_SETTING.search(source, url.start(2))
        address = source[url.start(2) : setting.start() if setting else None]
        return [(url.start(2) + start, url.start(2) + end) for start, end in _spans_in_address(address)]
    if looks_like_address(source):
        return _spans_in_address(source)
    colon, at = source.find(":"), source.rfind("@")
    return [(colon + 1, at)] if 0 <= colon < at else []


def _spans_in_address(address: str) -> list[tuple[int, int]]:
    if lacks_at_sign(address):
        return [(address.find(":") + 1, len(address))]
    credentials, at, _ = address.rpartition("@")
    # The `@` may be inside a secret in the path or query.
    if _SECRET_PARAMETER.search(re.sub(r"\A[^/?]*", "", credentials)):
        return [(0, len(address))]
    in_credentials = [(credentials.find(":") + 1, len(credentials))] if at else []
    return in_credentials + [each.span(1) for each in _SECRET_PARAMETER.finditer(address, len(credentials))]


def hide_secrets(message: str, sources: Iterable[str]) -> str:
    """A message that may quote any of `sources`, without their passwords."""
    for source in sources:
        for start, end in secret_spans(source):
            # With the mark before it, so that a short password does not take ordinary words along.
            mark, secret = source[max(start - 1, 0) : start], source[start:end]
            # As it is, as `repr` quotes it within either kind of quotation marks, and as a path.
            for quoted in (secret, repr(secret)[1:-1], repr(f'"{secret}')[2:-1], re.sub("/+", "/", secret)):
                if quoted and not VARIABLE.fullmatch(quoted):
                    message = message.replace(mark + quoted, mark + HIDDEN)
    return message


def without_secrets(source: str, variable: str) -> tuple[str, list[str]]:
    """The source with `${variable}` for a password that was typed in, and the variables that this made."""
    names: list[str] = []
    written, position = "", 0
    for start, end in secret_spans(source):
        if not VARIABLE.fullmatch(source[start:end]):
            names.append(f"{variable}_{len(names) + 1}" if names else variable)
            written += f"{source[position:start]}${{{names[-1]}}}"
            position = end
    return written + source[position:], names
