"""Finds the passwords in a source or Redis URL, so that they can be kept out of all that is shown.

It errs on the side of hiding: a password may be typed raw, with any character in it, and in a mistyped URL.
"""

import re
from collections.abc import Iterable

HIDDEN = "***"
URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]{0,30})://(.*)", re.DOTALL)
"""Matches a URL. Group 1 is its scheme, and group 2 is its address: all that follows `://`."""
VARIABLE = re.compile(r"\$\{(\w+)\}")
"""Matches `${NAME}`, which stands for an environment variable. Group 1 is the name."""
TLS_SETTING = re.compile(
    r"#(?:(?P<insecure>insecure)|ca=(?P<ca>[^#@]+)|fingerprint=(?P<fingerprint>[^#@]+))\Z", re.IGNORECASE
)
"""Matches the fragment at the end of a URL that says which certificate to trust."""

_SECRET_PARAMETER = re.compile(
    r"(?:(?:pass(?:word|wd|phrase)?|pwd|pw|pas|token|secret|key|auth|sig\w{0,20}"
    r"|streamid(?==[^&]{0,512}(?::|%3A)))=)([^&]*)",
    re.IGNORECASE,
)
"""Matches a secret in a path or query, with its value as group 1. An SRT `streamid` with a colon is one."""
_SERVER = re.compile(r"\A([^/]*)://(?:[^/?#]*@)?([^/?#]*)")
"""Matches the scheme, and the host with its port, in a URL whose password is hidden."""
_HOST = r"(?:\[[^\]]*\]|(?!(?:admin|root):)[^:/?#,]*)(?::(?:\d{1,5}|\$\{\w+\}))?"
_HOSTS = re.compile(rf"{_HOST}(?:,{_HOST})*(?:[/?#]|\Z)")
"""Matches the start of an address that is only hosts and ports. `admin:` and `root:` are user names."""
_ADDRESS_WITHOUT_SCHEME = re.compile(
    r"(?:rtsps?|rtmps?|https?|srt)[:;/\\]"  # A scheme with the wrong marks after it.
    r"|[\w.-]+:\S*@\S"  # A user and a password.
    r"|[^/]*\d(?:\.\d{1,3}){3}(?::\d+)?(?:/|\Z)"  # An IPv4 address.
    r"|[\w.-]+:\d+(?:/|\Z)"  # A host and a port.
    r"|(?:[\w.-]+:[^/]*|localhost|[\w-]+(?:\.[\w-]+)+)/",  # A host, or a user, and then a path.
    re.IGNORECASE,
)


def looks_like_address(text: str) -> bool:
    """Returns whether text that is not a URL was meant as one, such as `admin:secret@10.0.0.5/main`."""
    return bool(_ADDRESS_WITHOUT_SCHEME.match(text))


def lacks_at_sign(address: str) -> bool:
    """Returns whether a URL's address has a colon that must start a password, but no `@` to end it."""
    return "@" not in address and not _HOSTS.match(address)


def redact(source: str) -> str:
    """Returns the source with `***` for each password."""
    for start, end in reversed(secret_spans(source)):
        source = source[:start] + HIDDEN + source[end:]
    return source


def unredact(edited: str, source: str) -> str | None:
    """Returns an edited copy of `redact(source)` with the passwords put back.

    Returns None if that would send them to another server, or if they cannot be matched with their places.
    """
    if HIDDEN not in edited:
        return edited
    secrets, parts = [source[start:end] for start, end in secret_spans(source)], edited.split(HIDDEN)
    if len(parts) != len(secrets) + 1 or _SERVER.findall(edited) != _SERVER.findall(redact(source)):
        return None
    filled = "".join(part + secret for part, secret in zip(parts, [*secrets, ""], strict=True))
    return filled if redact(filled) == edited else None


def secret_spans(source: str) -> list[tuple[int, int]]:
    """Returns the start and end index of each password in a source, in order."""
    url = URL.search(source)
    # After a colon, `://` may be part of a password.
    if url and not (":" in source[: url.start()] and looks_like_address(source)):
        offset = url.start(2)
        tls_setting = TLS_SETTING.search(source, offset)
        address = source[offset : tls_setting.start() if tls_setting else None]
        return [(offset + start, offset + end) for start, end in _spans_in_address(address)]
    if looks_like_address(source):
        return _spans_in_address(source)
    colon, at = source.find(":"), source.rfind("@")
    return [(colon + 1, at)] if 0 <= colon < at else []


def _spans_in_address(address: str) -> list[tuple[int, int]]:
    """Returns `secret_spans` for the part of a URL that follows `://`."""
    if lacks_at_sign(address):
        return [(address.find(":") + 1, len(address))]
    credentials, at, _ = address.rpartition("@")
    # The `@` may be inside a secret in the path or query.
    if _SECRET_PARAMETER.search(re.sub(r"\A[^/?]*", "", credentials)):
        return [(0, len(address))]
    in_credentials = [(credentials.find(":") + 1, len(credentials))] if at else []
    return in_credentials + [each.span(1) for each in _SECRET_PARAMETER.finditer(address, len(credentials))]


def hide_secrets(message: str, sources: Iterable[str]) -> str:
    """Returns a message with `***` wherever it quotes a password of one of `sources`."""
    for source in sources:
        for start, end in secret_spans(source):
            secret = source[start:end]
            # Matching the character before it too keeps a short password from hiding ordinary words.
            prefix = source[max(start - 1, 0) : start]
            # It may appear as typed, as `repr` escapes it in either kind of quotes, or as part of a path.
            for quoted in (secret, repr(secret)[1:-1], repr(f'"{secret}')[2:-1], re.sub("/+", "/", secret)):
                if quoted and not VARIABLE.fullmatch(quoted):
                    message = message.replace(prefix + quoted, prefix + HIDDEN)
    return message


def without_secrets(source: str, variable: str) -> tuple[str, list[str]]:
    """Replaces each password that was typed into a source with a variable.

    Returns the new source and the variables' names: `variable`, then `variable` with `_2` and so on.
    """
    names: list[str] = []
    written, position = "", 0
    for start, end in secret_spans(source):
        if not VARIABLE.fullmatch(source[start:end]):
            names.append(f"{variable}_{len(names) + 1}" if names else variable)
            written += f"{source[position:start]}${{{names[-1]}}}"
            position = end
    return written + source[position:], names
