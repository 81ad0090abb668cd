"""Errors that are shown to the user as they are, without a traceback."""

import difflib
import re
from collections.abc import Iterable

# Each library has its own words for a device that is full or taken.
_SHORTAGE = re.compile(
    r"out ?of ?memory|insufficient (device )?memory|bad_alloc|alloc_failed|failed to allocate"
    r"|(busy or|device is) unavailable",
    re.IGNORECASE,
)


class UserError(Exception):
    """Something the user can mend. The message names the cause in one or two lines."""


class ModelError(UserError):
    """A fault in the model's own files or output, which another back end would meet too."""


class CheckFailed(UserError):
    """An engine ran without an error, but its results or its precision are wrong."""


def cause_of(error: Exception) -> str:
    """One line for the user. A library's long message keeps both ends, since either may name the cause."""
    if isinstance(error, UserError):
        return str(error)
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"


def is_transient(error: Exception) -> bool:
    """Whether the error is a shortage of memory or disk, or a busy GPU, which the next start may not meet."""
    if isinstance(error, CheckFailed):
        return False
    from_system = isinstance(error, OSError) and error.errno is not None
    return from_system or isinstance(error, MemoryError) or bool(_SHORTAGE.search(str(error)))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest of `choices`, or nothing when none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
