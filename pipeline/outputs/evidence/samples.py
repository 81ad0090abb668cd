"""Makes a snapshot or a clip of a live camera's last seconds, as an event would get one, to try them out."""

import math
import tempfile
from pathlib import Path

from av.video.reformatter import VideoReformatter

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.packets import Segment
from tracklane.pipeline.outputs.evidence.blur import Blur
from tracklane.pipeline.outputs.evidence.footage import LiveFootage, MainFootage
from tracklane.pipeline.outputs.evidence.mp4 import write_clip
from tracklane.pipeline.outputs.evidence.pictures import frames_at, to_jpeg
from tracklane.pipeline.transport import blur_spans
from tracklane.pipeline.transport.connection import RedisClient

_CLIP_SECONDS = 4.0
_NO_VIDEO = (
    "No video is being kept for evidence yet. The camera must be online, and store snapshots or clips."
)


def sample_snapshot(client: RedisClient, camera: Camera) -> bytes:
    """Returns a JPEG. `client` is the queues' Redis, and `camera` has its defaults applied."""
    segments, end = _last_seconds(client, camera, 0.5)
    pts = max(packet.pts for _, packets in segments for packet in packets if packet.pts <= end)
    if not (frame := next(frames_at(segments, [pts], camera.options.aspect), None)):
        raise UserError(_NO_VIDEO)
    image = frame.scaled(VideoReformatter(), frame.display_size, "bgr24")
    if camera.options.blur:
        Blur(client, camera).hide(image, frame.pts)
    return to_jpeg(image)


def sample_clip(client: RedisClient, camera: Camera) -> bytes:
    """Returns an MP4. The arguments are as for `sample_snapshot`."""
    segments, _ = _last_seconds(client, camera, _CLIP_SECONDS)
    with tempfile.TemporaryDirectory(prefix="tracklane-") as folder:
        blur = Blur(client, camera) if camera.options.blur else None
        write_clip(path := Path(folder, "sample.mp4"), segments, camera.options.aspect, blur)
        return path.read_bytes()


def _last_seconds(client: RedisClient, camera: Camera, seconds: float) -> tuple[list[Segment], float]:
    """Returns the newest video that is ready, and the `pts` of its end."""
    has_main = camera.main_source and not camera.options.blur
    footage = MainFootage(client, camera) if has_main else LiveFootage(client, camera)
    end = footage.complete
    if camera.options.blur:
        end = min(end, span.end if (span := blur_spans.newest(client, camera)) else -math.inf)
    segments = footage.read(end - seconds, end) if math.isfinite(end) else []
    if not any(packet.pts <= end for _, packets in segments for packet in packets):
        raise UserError(f"Its main_source sends no video. {_NO_VIDEO}" if has_main else _NO_VIDEO)
    return segments, end
