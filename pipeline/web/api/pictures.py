"""The routes that show what a camera sees now. Each loads its image libraries only when it is first used."""

import contextlib

import flask
from flask import request
from flask.typing import ResponseReturnValue

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.reconcile import cameras_of, run_defaults
from tracklane.pipeline.outputs.evidence.previews import served_preview
from tracklane.pipeline.transport import previews
from tracklane.pipeline.transport.inbox import Inbox
from tracklane.pipeline.transport.previews import Interest
from tracklane.pipeline.web.api import exchange
from tracklane.pipeline.web.api.cameras import requested_section
from tracklane.pipeline.web.api.exchange import NO_CONTENT, named_camera, reply, site

routes = flask.Blueprint("pictures", __name__)

_PROBE_PIXELS = 960


@routes.get("/picture")
def preview() -> ResponseReturnValue:
    """The camera's newest preview with its results. Asking makes the decoder produce previews."""
    camera, servers = named_camera(), site().servers
    previews.ask_for(servers.queues, camera, Interest.CLOSE if "large" in request.args else Interest.SOME)
    newest = served_preview(servers, camera, unless=request.args.get("unless", type=int))
    return reply(newest._asdict()) if newest else NO_CONTENT


@routes.get("/detections")
def detections() -> ResponseReturnValue:
    """All that the detector last found, with the reason for each rejection."""
    from tracklane.pipeline.analytics.filters import DetectionFilter, Reason  # noqa: PLC0415

    camera, servers = named_camera(), site().servers
    if not (result := Inbox(servers.queues, camera).newest_result()):
        return NO_CONTENT
    judge = DetectionFilter(site().options_of(camera), camera.all_shapes.ignore)
    verdicts = judge.explain(result.detections, result.thresholds, result.classes)
    found = [
        {
            "label": label,
            "score": round(score, 3),
            "box": [round(side, 4) for side in box],
            "reason": None if reason is Reason.NONE else reason.name.lower(),
            "detail": detail,
        }
        for label, score, box, (reason, detail) in zip(
            result.labels, result.scores, result.boxes, verdicts, strict=True
        )
    ]
    return reply({"frame": result.request_id.frame, "detections": found})


@routes.post("/probe")
def probe() -> ResponseReturnValue:
    """Opens the source in the body, and returns its first picture. Nothing is saved."""
    from av.video.reformatter import VideoReformatter  # noqa: PLC0415

    from tracklane.pipeline.outputs.evidence.blur import hide_whole  # noqa: PLC0415
    from tracklane.pipeline.outputs.evidence.pictures import to_jpeg  # noqa: PLC0415
    from tracklane.pipeline.video.seeking import frames_until, live_frames  # noqa: PLC0415

    before = named_camera() if "camera" in request.args else None
    section = requested_section("probe", exchange.settings_body(), before)
    (camera,) = cameras_of({"probe": section})
    options = camera.options.over(run_defaults(site().servers, before))
    frames = live_frames(camera) if camera.live else frames_until(camera, 0.0)
    try:
        with contextlib.closing(frames):
            frame = next(frames)
    except UserError as error:
        raise UserError(f"No picture came: {error}.") from None
    image = frame.scaled(VideoReformatter(), frame.display_size_within(_PROBE_PIXELS), "bgr24")
    if options.blur or (before and before.options.blur):  # The detector has not seen this picture.
        hide_whole(image)
    height, width = frame.size
    return reply({"jpeg": to_jpeg(image), "width": width, "height": height, "live": camera.live})
