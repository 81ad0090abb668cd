"""Spaces out the tries at a destination that fails."""

import time
from typing import NoReturn

from tracklane.engines.errors import UserError

_FIRST_SECONDS, _MAX_SECONDS = 0.5, 15.0


class Backoff:
    """Doubles the pause after each failure, up to a limit. The output goes on stepping during a pause."""

    def __init__(self) -> None:
        self.trouble = ""
        """Why the last try failed. Empty if it did not."""
        self._seconds, self._until = _FIRST_SECONDS, 0.0

    def check(self) -> None:
        """Raises the last failure again, if it is too soon for another try."""
        if self.trouble and time.monotonic() < self._until:
            raise UserError(self.trouble)

    def fail(self, trouble: str) -> NoReturn:
        self.trouble, self._until = trouble, time.monotonic() + self._seconds
        self._seconds = min(2 * self._seconds, _MAX_SECONDS)
        raise UserError(trouble) from None

    def reset(self) -> None:
        self.trouble, self._seconds = "", _FIRST_SECONDS
