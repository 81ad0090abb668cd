"""The routes that serve an event's snapshot and clip, and make samples of them."""

import re

import flask
from flask import request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.reconcile import run_defaults
from tracklane.pipeline.domain.cameras import check_name
from tracklane.pipeline.outputs.evidence.paths import snapshot_path_at
from tracklane.pipeline.web.api.exchange import named_camera, site

routes = flask.Blueprint("evidence", __name__)

_THUMBNAIL_PIXELS = 192
_CACHE_SECONDS = 3600


@routes.get("/evidence/<any(snapshot, thumbnail, clip):kind>")
def stored(kind: str) -> ResponseReturnValue:
    camera, event_id, time = (request.args.get(name, "") for name in ("camera", "event_id", "time"))
    check_name(camera)
    if not (
        re.fullmatch(r"[0-9a-z]{1,20}-\d{1,20}", event_id) and re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", time)
    ):
        raise UserError("Give the event's `camera`, `event_id` and `time`.")
    missing = NotFound(f"The event has no {kind}.")
    if not (folder := site().folder()):
        raise missing
    path = snapshot_path_at(folder, camera, float(time), event_id)
    try:
        if kind != "thumbnail":
            response = flask.send_file(path.with_suffix(".mp4") if kind == "clip" else path)
        else:
            response = flask.Response(_thumbnail(path.read_bytes()), mimetype="image/jpeg")
    except OSError:
        raise missing from None
    response.headers["Cache-Control"] = f"private, max-age={_CACHE_SECONDS}"
    return response


@routes.post("/evidence/<any(snapshot, clip):kind>")
def sample(kind: str) -> ResponseReturnValue:
    """Cuts evidence of a live camera's last seconds, as its settings say. Nothing is stored."""
    from tracklane.pipeline.outputs.evidence.samples import sample_clip, sample_snapshot  # noqa: PLC0415

    camera, servers = named_camera(), site().servers
    camera = camera.with_defaults(run_defaults(servers, camera))
    if kind == "clip":
        return flask.Response(sample_clip(servers.queues, camera), mimetype="video/mp4")
    return flask.Response(sample_snapshot(servers.queues, camera), mimetype="image/jpeg")


def _thumbnail(jpeg: bytes) -> bytes:
    from tracklane.pipeline.outputs.evidence.pictures import shrunk_jpeg  # noqa: PLC0415

    return shrunk_jpeg(jpeg, _THUMBNAIL_PIXELS)
