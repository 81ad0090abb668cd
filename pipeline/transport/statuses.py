"""Reads cameras' statuses, and notices the ones whose results have stopped coming."""

import zlib
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from tracklane.engines.files import check_format, format_of
from tracklane.pipeline.domain.cameras import STATE_FORMAT, Camera
from tracklane.pipeline.domain.status import Position, State, Status
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import checked, execute_all
from tracklane.pipeline.transport.connection import RedisClient, now_microseconds
from tracklane.pipeline.transport.leases import LEASE_MILLISECONDS

# How long a camera may go without a commit: before its tracker's lease is looked at, while it is starting,
# and before it is called offline although it has a tracker. A tracker that works names the cause sooner.
_HANDOVER_SECONDS = LEASE_MILLISECONDS / 1000
_STARTING_SECONDS = 30.0
_LIVE_SILENCE_SECONDS, _RECORDING_SILENCE_SECONDS = 25.0, 120.0

_ZLIB_HEADER = b"\x78"

Stored = TypeVar("Stored")


class _Progress(msgspec.Struct, array_like=True):
    """The parts of a status that move on with each frame. Unlike the rest, they always reach Redis's log."""

    frame: int
    pts: float
    time: float
    frames_dropped: int
    detected_frame: int | None
    frames_detected: int


_decode_progress = msgspec.msgpack.Decoder(_Progress).decode


def encode_progress(status: Status) -> bytes:
    """Returns the few bytes with which `decode_status` brings an earlier status up to this one's frame."""
    published, detector, position = status.published, status.detector, status.published.position
    progress = _Progress(
        position.frame,
        position.pts,
        position.time,
        published.frames_dropped,
        detector.detected_frame,
        detector.frames_detected,
    )
    return msgspec.msgpack.encode(progress)


def encode_stored(record: msgspec.Struct, compress: bool) -> bytes:
    """Returns a record as MessagePack, which suits one that holds arrays better than JSON does."""
    packed = msgspec.msgpack.encode(record)
    return zlib.compress(packed, level=1) if compress else packed


def decode_stored(stored: bytes, kind: type[Stored]) -> Stored:
    """Decodes a record in Redis, which is JSON or from `encode_stored`. Refuses that of a later release."""
    if stored.startswith(b"{"):
        _check_state_format(format_of(stored))
        return msgspec.json.decode(stored, type=kind)
    packed = zlib.decompress(stored) if stored.startswith(_ZLIB_HEADER) else stored
    _check_state_format(msgspec.msgpack.decode(packed)["format"])
    return msgspec.msgpack.decode(packed, type=kind)


def decode_status(text: bytes | None, progress: bytes | None = None) -> Status | None:
    """Decodes a stored status, if there is one, refusing that of a later release.

    `progress` is from `encode_progress`. It is the newer of the two once Redis has restarted from its log.
    """
    if not text:
        return None
    _check_state_format(format_of(text))
    status = Status.from_json(text)
    if progress and (newest := _decode_progress(progress)).frame > status.published.position.frame:
        status.published.position = Position(newest.frame, newest.pts, newest.time)
        status.published.frames_dropped = newest.frames_dropped
        status.detector.detected_frame = newest.detected_frame
        status.detector.frames_detected = newest.frames_detected
    return status


def last_status(client: RedisClient, name: str) -> Status | None:
    """Returns the status that was last committed under a name, maybe for an earlier camera of that name."""
    return decode_status(*client.hmget(keys.state(name), "status", "progress"))


def committed_statuses(client: RedisClient, cameras: Sequence[Camera]) -> list[Status]:
    """Returns each camera's status exactly as it was last committed."""
    replies = _read_state(client, cameras, "status", "progress")
    return [Status.of(camera, decode_status(*reply)) for camera, reply in zip(cameras, replies, strict=True)]


def read_statuses(client: RedisClient, cameras: Sequence[Camera]) -> list[Status]:
    """Returns each camera's status for people to see. One whose results have stopped is not called online."""
    if not cameras:
        return []
    replies = _read_state(client, cameras, "status", "progress", "waiting_for", "committed")
    now = now_microseconds(client) / 1e6
    statuses, silent = [], []
    for camera, (text, progress, group, committed) in zip(cameras, replies, strict=True):
        status = Status.of(camera, decode_status(text, progress))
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

    leases = execute_all(client, [("PTTL", keys.tracker_lease(camera.name)) for camera, _, _ in silent])
    for (camera, status, silence), lease_left in zip(silent, checked(leases), strict=True):
        has_tracker = 0 < lease_left <= LEASE_MILLISECONDS
        if cause := _why_unpublished(camera, status.health.state, silence, has_tracker):
            status.health.state, status.health.detail, status.health.held_up = State.OFFLINE, cause, True
            status.published.in_view = {}
    return statuses


def with_statuses(client: RedisClient, cameras: Sequence[Camera]) -> list[tuple[Camera, Status]]:
    """Returns each camera, paired with what `read_statuses` gives for it."""
    return list(zip(cameras, read_statuses(client, cameras), strict=True))


def seconds_since_commit(client: RedisClient, cameras: Sequence[Camera]) -> list[float]:
    """Returns for how long each camera has had no news, by Redis's clock. It is up to a second too low."""
    replies, now = _read_state(client, cameras, "committed"), now_microseconds(client) / 1e6
    return [max(0.0, now - int(committed) - 1) if committed else 0.0 for (committed,) in replies]


def _read_state(client: RedisClient, cameras: Sequence[Camera], *fields: str) -> list[list[bytes | None]]:
    return checked(execute_all(client, [("HMGET", keys.state(camera.name), *fields) for camera in cameras]))


def _check_state_format(found: int) -> None:
    check_format(found, STATE_FORMAT, "The state in Redis")


def _why_unpublished(camera: Camera, state: State, silence: float, has_tracker: bool) -> str:
    """Returns what is wrong after `silence` seconds without a commit, or "" if there is a good reason."""
    if not has_tracker:
        return "no tracker is publishing its results"
    # A camera may be offline for days, and a recording may wait its turn for as long.
    if state is State.OFFLINE or (state is State.STARTING and not camera.live):
        return ""
    patience = _LIVE_SILENCE_SECONDS if camera.live else _RECORDING_SILENCE_SECONDS
    return "its results have stopped coming" if silence > patience else ""
