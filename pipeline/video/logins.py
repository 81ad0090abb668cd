"""Keeps failed logins rare. Many cameras lock an address out after five, for all software on that machine.

The channels of one recorder share a password and a lock, so they share the count too.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakValueDictionary

from tracklane.pipeline.video import network
from tracklane.pipeline.video.errors import PasswordRefused, VideoError
from tracklane.pipeline.video.network import Address

MAX_REFUSALS, WINDOW_SECONDS = 3, 600.0
"""One fewer than we promise, since an HTTP source is also tried when it is added."""
FIRST_PAUSE_SECONDS = 15.0
"""Short, because a camera that is starting may refuse the right password."""
PAUSE_SECONDS = WINDOW_SECONDS / MAX_REFUSALS
_PROVEN_SECONDS = 10.0
"""For so long after a login that worked, any number may follow at once."""
_POLL_SECONDS = 0.05

clock = time.monotonic


class _Refusals:
    """The latest failed logins, and when the next try is due."""

    def __init__(self) -> None:
        self.times: deque[float] = deque(maxlen=MAX_REFUSALS)

    def recent(self) -> int:
        return sum(clock() - each < WINDOW_SECONDS for each in self.times)

    def due(self, spellings: int) -> float:
        """Each of the password's `spellings` is tried once without a pause."""
        if len(self.times) < spellings:
            return -math.inf
        pause = FIRST_PAUSE_SECONDS if len(self.times) == spellings else PAUSE_SECONDS
        window_ends = self.times[0] + WINDOW_SECONDS if len(self.times) == MAX_REFUSALS else -math.inf
        return max(self.times[-1] + pause, window_ends)


class _Account:
    """What is known of one password on one host."""

    def __init__(self) -> None:
        self.shared = _Refusals()
        self.by_source: dict[str, _Refusals] = {}
        self.reason = ""
        self.working: set[str] = set()
        """Sources that it opens. While there is one, another's refusal is that channel's own matter."""
        self.worked = -math.inf
        self.spelling = 0
        self.under_way: list[float] = []
        """When each began."""
        self.held_back: dict[str, str] = {}
        """The source of each camera that has been refused, or told to wait."""


_lock = threading.Lock()
_accounts: WeakValueDictionary[tuple[str, int, str], _Account] = WeakValueDictionary()
_refused: dict[_Account, float] = {}
"""Keeps an account for as long as its last refusal counts, even if no camera is using it just now."""


class Logins:
    """One camera's logins."""

    def __init__(self, camera: str, spellings: Sequence[str]) -> None:
        """`spellings` are the source's expanded URLs, which differ in how they read its password."""
        self._camera, self._spellings, self._source = camera, spellings, spellings[0]
        address = Address.of(self._source)
        secrets = "".join(address.secrets)
        self._has_password = bool(secrets)
        user = address.credentials.partition(":")[0]
        key = address.host, address.port, f"{user}:{secrets}" if secrets else address.url
        with _lock:
            self._account = _accounts.setdefault(key, _Account())
            self._changed = self._account.held_back.get(camera, self._source) != self._source

    def check(self) -> None:
        """Raises the last refusal again while it is too soon for another try."""
        account = self._account
        refusals = account.shared, account.by_source.get(self._source, _Refusals())
        if not self._changed and any(clock() < each.due(len(self._spellings)) for each in refusals):
            account.held_back[self._camera] = self._source
            raise PasswordRefused(account.reason)

    @contextmanager
    def attempt(self, cancelled: threading.Event) -> Iterator[str]:
        """Waits its turn, gives the URL to open within the block, and notes the outcome."""
        account, began = self._account, None
        while began is None:
            if cancelled.is_set():
                raise VideoError("the attempt was given up")
            if (began := self._begin()) is None:
                cancelled.wait(_POLL_SECONDS)
        try:
            yield self._spellings[account.spelling % len(self._spellings)]
        except PasswordRefused as error:
            raise self._note_refusal(error) from None
        else:
            with _lock:
                account.working.add(self._source)
                account.worked, account.shared = clock(), _Refusals()
                account.by_source.pop(self._source, None)
                account.held_back.pop(self._camera, None)
        finally:
            with _lock:
                account.under_way.remove(began)

    def _begin(self) -> float | None:
        """None while earlier logins may yet turn out to have used the allowance up."""
        account, now = self._account, clock()
        with _lock:
            self.check()
            if self._has_password and not self._changed and now - account.worked > _PROVEN_SECONDS:
                ages = [now - each for each in account.under_way]
                if any(age < network.TIMEOUT_SECONDS for age in ages):
                    return None
                undecided = sum(age < network.HANDSHAKE_SECONDS for age in ages)
                if not account.working and undecided + account.shared.recent() >= MAX_REFUSALS:
                    return None
            self._changed = False
            account.under_way.append(now)
            return now

    def _note_refusal(self, error: PasswordRefused) -> PasswordRefused:
        account, now = self._account, clock()
        with _lock:
            if self._source in account.working:  # The password has been changed.
                account.working.clear()
            if not account.working:
                account.shared.times.append(now)
                account.spelling += 1
            account.by_source.setdefault(self._source, _Refusals()).times.append(now)
            account.held_back[self._camera] = self._source
            account.worked = -math.inf
            account.reason = f"{error}. To keep the camera from locking us out, tries are minutes apart"
            _refused[account] = now
            for old in [each for each, last in _refused.items() if now - last > WINDOW_SECONDS]:
                del _refused[old]
        return PasswordRefused(account.reason)
