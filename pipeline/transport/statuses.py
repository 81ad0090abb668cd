"""Reads cameras' statuses, and notices the ones whose results have stopped coming."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from tracklane.engines.files import check_format, format_of
from tracklane.pipeline.domain.cameras import STATE_FORMAT, Camera
from tracklane.pipeline.domain.status import State, Status
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient, now_microseconds
from tracklane.pipeline.transport.leases import LEASE_MILLISECONDS

# How long a camera may go without a commit: before its tracker's lease is looked at, while it is starting,
# and before it is called offline although it has a tracker. A tracker that works names the cause sooner.
_HANDOVER_SECONDS = LEASE_MILLISECONDS / 1000
_STARTING_SECONDS = 30.0
_LIVE_SILENCE_SECONDS, _RECORDING_SILENCE_SECONDS = 25.0, 120.0

Stored = TypeVar("Stored")


def decode_stored(text: bytes, kind: type[Stored]) -> Stored:
    """Decodes JSON that was stored in Redis, refusing that of a later release."""
    _check_state_format(text)
    return msgspec.json.decode(text, type=kind)


def decode_status(text: bytes | None) -> Status | None:
    """Decodes a stored status, if there is one, refusing that of a later release."""
    if not text:
        return None
    _check_state_format(text)
    return Status.from_json(text)


def last_status(client: RedisClient, name: str) -> Status | None:
    """Returns the status that was last committed under a name, maybe for an earlier camera of that name."""
    return decode_status(client.hget(keys.state(name), "status"))


def committed_statuses(client: RedisClient, cameras: Sequence[Camera]) -> list[Status]:
    """Returns each camera's status exactly as it was last committed."""
    pipeline = client.pipeline(transaction=False)
    for camera in cameras:
        pipeline.hget(keys.state(camera.name), "status")
    texts = pipeline.execute()
    return [Status.of(camera, decode_status(text)) for camera, text in zip(cameras, texts, strict=True)]


def read_statuses(client: RedisClient, cameras: Sequence[Camera]) -> list[Status]:
    """Returns each camera's status for people to see. One whose results have stopped is not called online."""
    if not cameras:
        return []
    pipeline = client.pipeline(transaction=False)
    for camera in cameras:
        pipeline.hmget(keys.state(camera.name), "status", "waiting_for", "committed")
    replies, now = pipeline.execute(), now_microseconds(client) / 1e6
    statuses, silent = [], []
    for camera, (text, group, committed) in zip(cameras, replies, strict=True):
        status = Status.of(camera, decode_status(text))
        statuses.append(status)
        health = status.health
        if camera.ended or health.state.is_final:
            continue
        starting = health.state is State.STARTING
        last_news = camera.added / 1e6 if starting else int(committed or 0) + 1
        # A time in the future is from before the clock was set back, so it is not recent either.
        silence = abs(now - last_news)
        if group:
            health.detail = f"waiting for the consumer group {group.decode(errors='replace')!r} to read"
            health.held_up = silence > _LIVE_SILENCE_SECONDS
        elif silence > (_STARTING_SECONDS if starting else _HANDOVER_SECONDS):
            silent.append((camera, status, silence))

    for camera, _, _ in silent:
        pipeline.pttl(keys.tracker_lease(camera.name))
    for (camera, status, silence), lease_left in zip(silent, pipeline.execute(), strict=True):
        has_tracker = 0 < lease_left <= LEASE_MILLISECONDS
        if cause := _why_unpublished(camera, status.health.state, silence, has_tracker):
            status.health.state, status.health.detail, status.health.held_up = State.OFFLINE, cause, True
            status.published.in_view = {}
    return statuses


def with_statuses(client: RedisClient, cameras: Sequence[Camera]) -> list[tuple[Camera, Status]]:
    """Returns each camera, paired with what `read_statuses` gives for it."""
    return list(zip(cameras, read_statuses(client, cameras), strict=True))


def _check_state_format(text: bytes) -> None:
    check_format(format_of(text), STATE_FORMAT, "The state in Redis")


def _why_unpublished(camera: Camera, state: State, silence: float, has_tracker: bool) -> str:
    """Returns what is wrong after `silence` seconds without a commit, or "" if there is a good reason."""
    if not has_tracker:
        return "no tracker is publishing its results"
    # A camera may be offline for days, and a recording may wait its turn for as long.
    if state is State.OFFLINE or (state is State.STARTING and not camera.live):
        return ""
    patience = _LIVE_SILENCE_SECONDS if camera.live else _RECORDING_SILENCE_SECONDS
    return "its results have stopped coming" if silence > patience else ""
