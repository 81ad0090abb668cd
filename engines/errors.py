"""Errors that are shown to the user as they are, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something the user can mend. The message names the cause in one or two lines."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest of `choices`, or nothing when none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
