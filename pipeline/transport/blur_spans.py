"""Carries what `blur` is to hide from a camera's tracker to whatever stores or serves its pictures."""

from collections.abc import Sequence

import msgspec

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.evidence import BlurSpan
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient

_LIVE_SPANS, _LIVE_SECONDS = 2000, 300
_RECORDED_SPANS, _RECORDED_SECONDS = 500_000, 86400
"""A recording keeps two days' worth, since `--save-video` begins only once it has ended."""

_decode = msgspec.msgpack.Decoder(BlurSpan).decode


def store(client: RedisClient, camera: Camera, spans: Sequence[BlurSpan]) -> None:
    if not spans:
        return
    key = keys.blur_regions(camera.name, camera.added)
    pipeline = client.pipeline(transaction=False)
    pipeline.zadd(key, {msgspec.msgpack.encode(span): span.end for span in spans})
    pipeline.zremrangebyrank(key, 0, -1 - (_LIVE_SPANS if camera.live else _RECORDED_SPANS))
    pipeline.expire(key, _LIVE_SECONDS if camera.live else _RECORDED_SECONDS)
    pipeline.execute()


def newest(client: RedisClient, camera: Camera) -> BlurSpan | None:
    stored = client.zrange(keys.blur_regions(camera.name, camera.added), -1, -1)
    return _decode(stored[0]) if stored else None


def between(client: RedisClient, camera: Camera, start: float, end: float) -> list[BlurSpan]:
    """Returns the spans that end between two `pts`, and the one after them."""
    key = keys.blur_regions(camera.name, camera.added)
    pipeline = client.pipeline(transaction=False)
    pipeline.zrangebyscore(key, start, end)
    pipeline.zrangebyscore(key, f"({end}", "+inf", start=0, num=1)
    return [_decode(each) for stored in pipeline.execute() for each in stored]
