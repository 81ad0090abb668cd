"""Throttles logins with a password that a camera has refused.

Many cameras lock an address out after five failed logins, for all software on that machine. The channels of
one recorder share a password and a lock, so they share the count too.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakValueDictionary

from tracklane.pipeline.video.errors import PasswordRefused, VideoError
from tracklane.pipeline.video.network import timeouts
from tracklane.pipeline.video.network.address import Address

MAX_REFUSALS = 3
"""The failed logins allowed within `WINDOW_SECONDS`.

Users are promised at most four, and an HTTP source uses one more when it is added.
"""
WINDOW_SECONDS = 600.0
"""How long a failed login counts."""
FIRST_PAUSE_SECONDS = 15.0
"""The wait before the first retry. It is short because a booting camera may refuse the right password."""
PAUSE_SECONDS = WINDOW_SECONDS / MAX_REFUSALS
"""The wait before each later retry."""
_PROVEN_SECONDS = 10.0
"""For this long after a successful login, the account's other logins may all run concurrently."""
_POLL_SECONDS = 0.05

clock = time.monotonic
"""The source of all times in this module. Tests replace it."""


class _Refusals:
    """The times of the latest failed logins."""

    def __init__(self) -> None:
        self.times: deque[float] = deque(maxlen=MAX_REFUSALS)

    def count_in_window(self) -> int:
        return len([each for each in self.times if clock() - each < WINDOW_SECONDS])

    def next_try(self, spellings: int) -> float:
        """Returns the earliest time at which another login is allowed.

        `spellings` is how many forms the password may have (raw or percent-encoded). Each is tried without a
        pause.
        """
        if len(self.times) < spellings:
            return -math.inf
        pause = FIRST_PAUSE_SECONDS if len(self.times) == spellings else PAUSE_SECONDS
        window_ends = self.times[0] + WINDOW_SECONDS if len(self.times) == MAX_REFUSALS else -math.inf
        return max(self.times[-1] + pause, window_ends)


class _Account:
    """The login history of one user and password on one host, shared by all cameras that use them."""

    def __init__(self) -> None:
        self.shared_refusals = _Refusals()
        """Refusals that hold back all of the account's sources."""
        self.refusals_by_source: dict[str, _Refusals] = {}
        self.reason = ""
        """The message of the latest refusal."""
        self.working_sources: set[str] = set()
        """Sources that the password opens. While there is one, a refusal holds back only its own source."""
        self.last_success = -math.inf
        self.spelling = 0
        """Which form of the password (raw or percent-encoded) to try next, modulo the number of forms."""
        self.pending: list[float] = []
        """The start times of the logins that are under way."""
        self.held_back: dict[str, str] = {}
        """The source of each camera that has been refused or told to wait, by the camera's name."""


_lock = threading.Lock()
_accounts: WeakValueDictionary[tuple[str, int, str], _Account] = WeakValueDictionary()
_last_refusal: dict[_Account, float] = {}
"""Keeps an account alive for as long as its last refusal counts, even while no camera uses it."""


class LoginThrottle:
    """Rate-limits one camera's logins, and chooses which form of its password (raw or encoded) to try."""

    def __init__(self, camera: str, urls: Sequence[str]) -> None:
        """`urls` are the source's expanded URLs: one for each spelling, raw or percent-encoded."""
        self._camera = camera
        self._urls = urls
        self._source = urls[0]
        address = Address.of(self._source)
        secrets = "".join(address.secrets)
        self._has_password = bool(secrets)
        user, _, _ = address.credentials.partition(":")
        key = address.host, address.port, f"{user}:{secrets}" if secrets else address.url
        with _lock:
            self._account = _accounts.setdefault(key, _Account())
            # A user who corrects the source of a refused camera should not have to wait.
            self._source_changed = self._account.held_back.get(camera, self._source) != self._source

    def check(self) -> None:
        """Raises the last refusal again while it is too soon for another try."""
        if self._source_changed:
            return
        account = self._account
        refusals = account.shared_refusals, account.refusals_by_source.get(self._source, _Refusals())
        if any(clock() < each.next_try(len(self._urls)) for each in refusals):
            account.held_back[self._camera] = self._source
            raise PasswordRefused(account.reason)

    @contextmanager
    def attempt(self, cancelled: threading.Event) -> Iterator[str]:
        """Waits until a login is allowed, yields the URL to open in the block, and records the outcome."""
        account = self._account
        began = self._wait_for_turn(cancelled)
        try:
            yield self._urls[account.spelling % len(self._urls)]
        except PasswordRefused as error:
            raise self._record_refusal(error) from None
        else:
            self._record_success()
        finally:
            with _lock:
                account.pending.remove(began)

    def _wait_for_turn(self, cancelled: threading.Event) -> float:
        """Adds a login to the pending ones as soon as it may start, and returns its start time."""
        while not cancelled.is_set():
            now = clock()
            with _lock:
                self.check()
                if not self._must_wait(now):
                    self._source_changed = False
                    self._account.pending.append(now)
                    return now
            cancelled.wait(_POLL_SECONDS)
        raise VideoError("the attempt was given up")

    def _must_wait(self, now: float) -> bool:
        """Returns whether to delay a login because those under way could still fail and reach the limit."""
        account = self._account
        if not self._has_password or self._source_changed or now - account.last_success <= _PROVEN_SECONDS:
            return False
        ages = [now - began for began in account.pending]
        if any(age < timeouts.SILENCE_SECONDS for age in ages):
            return True
        if account.working_sources:
            return False
        undecided = [age for age in ages if age < timeouts.HANDSHAKE_SECONDS]
        return len(undecided) + account.shared_refusals.count_in_window() >= MAX_REFUSALS

    def _record_success(self) -> None:
        account = self._account
        with _lock:
            account.working_sources.add(self._source)
            account.last_success = clock()
            account.shared_refusals = _Refusals()
            account.refusals_by_source.pop(self._source, None)
            account.held_back.pop(self._camera, None)

    def _record_refusal(self, error: PasswordRefused) -> PasswordRefused:
        """Counts a failed login, and returns the error to show for it."""
        account, now = self._account, clock()
        with _lock:
            if self._source in account.working_sources:  # The password has been changed.
                account.working_sources.clear()
            if not account.working_sources:
                account.shared_refusals.times.append(now)
                account.spelling += 1
            account.refusals_by_source.setdefault(self._source, _Refusals()).times.append(now)
            account.held_back[self._camera] = self._source
            account.last_success = -math.inf
            account.reason = f"{error}. To keep the camera from locking us out, tries are minutes apart"
            _last_refusal[account] = now
            for expired in [each for each, last in _last_refusal.items() if now - last > WINDOW_SECONDS]:
                del _last_refusal[expired]
        return PasswordRefused(account.reason)
