"""Gives out a camera's newest preview, blurred if the camera has `blur`."""

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.transport import blur_spans, previews
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.previews import Preview


def served_preview(servers: Servers, camera: Camera, unless: int | None = None) -> Preview | None:
    """Does as `previews.fetch`. With `blur` it is the newest frame that the next detection has reached."""
    if not previews.needs_blur(servers.queues, camera):
        return None if camera.options.blur else previews.fetch(servers, camera, unless)
    span = blur_spans.newest(servers.queues, camera)
    if not (span and (sharp := previews.fetch_sharp(servers, camera, unless, span.last_frame))):
        return None
    # It loads OpenCV, which a web server needs for nothing else.
    from tracklane.pipeline.outputs.evidence.blur import Blur  # noqa: PLC0415

    return sharp._replace(jpeg=Blur(servers.queues, camera).hide_in_jpeg(sharp.jpeg, sharp.message.pts))
