"""Errors that are shown to the user as they are, without a traceback."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator

# Each library has its own words for a device that is full or taken.
_SHORTAGE = re.compile(
    r"out ?of ?memory|insufficient (device )?memory|bad_alloc|alloc_failed|failed to allocate"
    r"|(busy or|device is) unavailable",
    re.IGNORECASE,
)


class UserError(Exception):
    """A problem that the user can mend. The message names the cause in one or two lines."""


class ModelError(UserError):
    """A fault in the model's own files or output, which another back end would meet too."""


class CheckFailed(UserError):
    """An engine ran without an error, but its results or its precision are wrong."""


class MissingLibrary(UserError):
    """Something needs a library that a serving install leaves out. `subject` starts the message."""

    def __init__(self, subject: str, library: str) -> None:
        super().__init__(subject, library)
        self.subject = subject
        self.library = library

    def __str__(self) -> str:
        return f"{self.subject} needs {self.library}, which is not installed. Use the full install."


@contextlib.contextmanager
def needs_full_install(subject: str) -> Iterator[None]:
    """Turns a failure to find a module within the block into `MissingLibrary`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name is None:
            raise
        raise MissingLibrary(subject, error.name.partition(".")[0]) from error


def cause_of(error: Exception) -> str:
    """Describes an error in one line. A long message keeps both ends, since either may name the cause."""
    if isinstance(error, UserError):
        return str(error)
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"


def is_transient(error: Exception) -> bool:
    """Returns whether an error may be gone at the next start: a lack of memory or disk, or a busy GPU."""
    if isinstance(error, CheckFailed):
        return False
    from_system = isinstance(error, OSError) and error.errno is not None
    return from_system or isinstance(error, MemoryError) or bool(_SHORTAGE.search(str(error)))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the choice nearest to `word`, or "" when none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
