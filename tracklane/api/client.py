"""`tracklane.Client`, which reads the results of a running pipeline. docs/client.md is its manual."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, Literal, Self, TypeVar

import msgspec

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.domain.redaction import hide_secrets, redact
from tracklane.pipeline.transport.connection import (
    REDIS_ERRORS,
    RedisClient,
    Unreachable,
    cause_of_failure,
    connect,
    is_refusal,
)
from tracklane.pipeline.transport.reader import (
    Batch,
    ResultReader,
    Topic,
    decode_event,
    decode_frame,
    each_entry,
)
from tracklane.pipeline.transport.subscription import Start, Subscription

log = logging.getLogger(__name__)

DEFAULT_URL = "redis://127.0.0.1:7379"
_RECONNECT_SECONDS = 0.25

Message = TypeVar("Message")
Returned = TypeVar("Returned")
StartName = Literal["oldest", "latest", "now"]


class Client:
    """Reads tracks and events from a pipeline's Redis, as typed messages.

        with tracklane.Client() as client:
            for event in client.events(group="billing"):
                print(event.camera, event.type)

    A wrong URL or password raises `UserError` at once. After that, an iteration waits through Redis's
    restarts and failovers. Threads may share a client, each with an iteration of its own.
    """

    def __init__(self, url: str = DEFAULT_URL) -> None:
        self._connection = _Connection(url)

    def __repr__(self) -> str:
        return f"Client({self._connection.shown_url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def cameras(self) -> list[str]:
        """The names of the cameras that the pipeline has at present, in alphabetical order."""
        return sorted(self._connection.call(lambda redis: ResultReader(redis).listed_cameras()))

    def events(
        self,
        cameras: str | Iterable[str] | None = None,
        *,
        group: str | None = None,
        consumer: str | None = None,
        start: StartName | None = None,
        timeout: float | None = None,
    ) -> Generator[EventMessage, None, None]:
        """Iterates over events, such as line crossings. Each camera's come in order.

        Args:
            cameras: One name or several. The default is all cameras, including those added later.
            group: The name of a consumer group, in which Redis remembers what has been handled. A message
                is acknowledged when the next one is asked for, and is delivered again if that never happens.
            consumer: This reader's name in the group, which no other running reader may have. By default
                one is made up.
            start: "oldest" for all that Redis has kept, "latest" for each camera's newest message onwards,
                or "now" for only what is published after this call. The default is "now" without a group,
                and "oldest" for a new group. A group that exists goes on where it was.
            timeout: The iteration ends after waiting this many seconds for a message. By default it ends
                only when the client is closed.
        """
        return self._iterate(Topic.EVENTS, decode_event, cameras, group, consumer, start, timeout)

    def tracks(
        self,
        cameras: str | Iterable[str] | None = None,
        *,
        group: str | None = None,
        consumer: str | None = None,
        start: StartName | None = None,
        timeout: float | None = None,
    ) -> Generator[FrameMessage, None, None]:
        """Iterates over frames, each with its tracked objects. The arguments are those of `events`."""
        return self._iterate(Topic.TRACKS, decode_frame, cameras, group, consumer, start, timeout)

    def close(self) -> None:
        """Ends every iteration and disconnects. Another thread or a signal handler may call it."""
        self._connection.close()

    def _iterate(
        self,
        topic: Topic,
        decode: Callable[[bytes], Message],
        cameras: str | Iterable[str] | None,
        group: str | None,
        consumer: str | None,
        start: StartName | None,
        timeout: float | None,
    ) -> Generator[Message, None, None]:
        """Checks the arguments, and subscribes at once, so that "now" means the time of the call."""
        if "" in (group, consumer):
            raise ValueError("The name of a group or a consumer cannot be empty.")
        if consumer and not group:
            raise ValueError("`consumer` is a name within a group, so give `group` too.")
        if start not in (None, *Start):
            raise ValueError(f"`start` is 'oldest', 'latest' or 'now', not {start!r}.")
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"`timeout` is a number of seconds, or None to wait for ever, not {timeout!r}.")
        if isinstance(cameras, str):
            cameras = [cameras]
        names = None if cameras is None else tuple(sorted(cameras))
        position = Start(start or (Start.OLDEST if group else Start.NOW))
        subscription = self._connection.call(
            lambda redis: Subscription(redis, topic, names, position, group, consumer)
        )
        role = (topic, names, group, consumer) if group else None
        return _Iteration(self._connection, subscription, decode, timeout, role).messages()


class _Connection:
    """The connections to Redis that a client's iterations share. They last until the last one has ended."""

    def __init__(self, url: str) -> None:
        self._redis = connect(url)
        self._url = url
        self.shown_url = redact(url)
        self.closed = threading.Event()
        self.iterations: set[_Iteration[Any]] = set()

    def call(self, function: Callable[[RedisClient], Returned]) -> Returned:
        """Calls `function` with the Redis client, and turns Redis's errors into `UserError`."""
        if self.closed.is_set():
            raise ValueError("The client is closed.")
        try:
            return function(self._redis)
        except REDIS_ERRORS as error:
            raise self.explain(error) from None

    def explain(self, error: Exception) -> UserError:
        """An error of Redis, in words that hold no password."""
        cause = hide_secrets(cause_of_failure(error), [self._url])
        if is_refusal(error):
            return UserError(f"Redis at {self.shown_url} refuses: {cause}")
        return Unreachable(f"Cannot reach Redis at {self.shown_url}: {cause}")

    def close(self) -> None:
        self.closed.set()
        for iteration in list(self.iterations):
            iteration.finish()
        self.disconnect_if_done()

    def disconnect_if_done(self) -> None:
        if self.closed.is_set() and not self.iterations:
            self._redis.close()


class _Iteration(Generic[Message]):
    """One call of `events` or `tracks`: it decodes, acknowledges, reconnects and keeps the timeout."""

    def __init__(
        self,
        connection: _Connection,
        subscription: Subscription,
        decode: Callable[[bytes], Message],
        timeout: float | None,
        role: object,
    ) -> None:
        self._connection = connection
        self._subscription = subscription
        self._decode = decode
        self._timeout = math.inf if timeout is None else timeout
        self._busy = threading.Lock()
        """Held while the subscription is in use."""
        self._is_disconnected = False
        self._role = role
        """With a consumer group, a key for what is read and under which group and consumer names.

        A later iteration with the same key, in the same thread, takes over this one's pending messages.
        """
        self._thread: threading.Thread | None = None
        """The thread that began to iterate."""
        self._holds_batch = False
        connection.iterations.add(self)

    def messages(self) -> Generator[Message, None, None]:
        """The iterator that the user gets. Dropping it finishes the iteration."""
        messages = self._generate()
        # This covers a generator that is never started, and one that is still open when the program exits.
        weakref.finalize(messages, self.finish)
        return messages

    def _generate(self) -> Generator[Message, None, None]:
        closed, decode, acknowledge = self._connection.closed, self._decode, self._subscription.acknowledge
        try:
            self._take_over()
            while batch := self._next_batch():
                self._holds_batch = True
                for stream, entry in each_entry(batch):
                    if closed.is_set() or not self._holds_batch:
                        break
                    try:
                        message = decode(entry.data)
                    except (msgspec.DecodeError, UnicodeDecodeError) as error:
                        cause = error if entry.data else "it was trimmed before it was handled"
                        log.warning("Skipped entry %s of %r: %s.", entry.id.decode(), stream.camera, cause)
                    else:
                        yield message
                    with self._busy:
                        acknowledge(stream, entry)
        finally:
            self.finish()

    def finish(self) -> None:
        """Returns the unacknowledged messages to the consumer group, and releases the connection."""
        if self._release():
            self._connection.iterations.discard(self)
            self._connection.disconnect_if_done()

    def _take_over(self) -> None:
        """Makes this thread's earlier iterations with the same `_role` release their pending messages.

        The program has left their loops, but a variable or a traceback may be keeping them open.
        """
        self._thread = threading.current_thread()
        for other in list(self._connection.iterations):
            if (
                other is not self
                and self._role
                and (other._role, other._thread) == (self._role, self._thread)
            ):
                other._release()

    def _release(self) -> bool:
        """Returns the unacknowledged messages to the consumer group. False if the subscription is in use.

        In that case the thread that is using it finishes the iteration, on seeing that the client is closed.
        Waiting for that would deadlock a signal handler, which runs in that same thread.
        """
        if not self._busy.acquire(blocking=False):
            return False
        try:
            self._holds_batch = False
            self._subscription.release()
        finally:
            self._busy.release()
        return True

    def _next_batch(self) -> Batch:
        """Waits for entries. Gives none if the timeout passes or the client is closed."""
        deadline = time.monotonic() + self._timeout
        is_last_look = False
        while True:
            with self._busy:
                if self._connection.closed.is_set():
                    return {}
                wait = max(deadline - time.monotonic(), 0) if self._subscription.is_settled else math.inf
                if batch := self._read(wait):
                    return batch
            if time.monotonic() < deadline or not (self._subscription.is_settled or self._is_disconnected):
                is_last_look = False
                if self._is_disconnected:
                    self._connection.closed.wait(_RECONNECT_SECONDS)
            elif is_last_look:
                return {}
            else:
                # A short timeout must not miss a camera that has just come, or a consumer that has just left.
                self._subscription.check_soon()
                is_last_look = True

    def _read(self, wait: float) -> Batch:
        """One read, which gives nothing while Redis is away. An outage is logged once."""
        try:
            batch = self._subscription.read(wait)
        except REDIS_ERRORS as error:
            if is_refusal(error):
                raise self._connection.explain(error) from None
            if not self._is_disconnected:
                log.warning(
                    "%s. Trying again until it answers.", str(self._connection.explain(error)).rstrip(".")
                )
            self._is_disconnected = True
            return {}
        if self._is_disconnected:
            log.info("Redis at %s answers again.", self._connection.shown_url)
        self._is_disconnected = False
        return batch
