"""The HTTP API under `/api`. All that it knows is in Redis, so any worker can serve any camera.

Cameras are named in the query, since browsers take `..` and `/` out of a path.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import flask
import msgspec
from flask import request
from flask.typing import ResponseReturnValue
from msgspec.structs import asdict
from werkzeug.exceptions import Forbidden, NotFound, UnsupportedMediaType

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.file import camera_section
from tracklane.pipeline.config.reconcile import add_by_command, check_drawn
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.sources import has_variables
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.outputs.evidence.previews import served_preview
from tracklane.pipeline.transport import previews
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.previews import Interest
from tracklane.pipeline.transport.reader import ResultReader, Topic
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import read_statuses

MAX_EVENTS = 1000
MAX_CAMERAS_PER_REQUEST = 100


def make_api(connected: Callable[[], Servers], has_token: bool) -> flask.Blueprint:
    """Builds the API's routes. Unless the server `has_token`, any user of the machine may be calling."""
    api = flask.Blueprint("api", __name__)
    registries: dict[int, Registry] = {}

    def registry() -> Registry:
        """This thread's own registry, which caches the list of cameras until that changes."""
        if (thread := threading.get_ident()) not in registries:
            registries[thread] = Registry(connected().results)
        return registries[thread]

    def named_camera() -> Camera:
        return registry().find(request.args.get("camera", ""))

    @api.get("/cameras")
    def list_cameras() -> ResponseReturnValue:
        cameras = list(registry().cameras().values())
        return _json(list(map(_describe, cameras, read_statuses(connected().results, cameras))))

    @api.post("/cameras")
    def add_camera() -> ResponseReturnValue:
        settings = _body()
        if not isinstance(settings, dict) or not isinstance(name := settings.pop("name", None), str):
            raise UserError('Send an object with "name" and "source".')
        section = camera_section(name, settings)
        if any(map(has_variables, section.sources.values())) and not has_token:
            raise Forbidden(
                "A ${VARIABLE} would be sent to the host that the source names, so here it takes a token. "
                "Use `tracklane camera add`, or start Tracklane with TRACKLANE_TOKEN."
            )
        add_by_command(connected(), name, section)
        return _json({"name": name}, 201)

    @api.delete("/cameras")
    def remove_camera() -> ResponseReturnValue:
        registry().forget(named_camera().name)
        return "", 204

    @api.route("/<any(lines, zones, ignore):kind>", methods=["PUT", "DELETE"])
    def draw(kind: str) -> ResponseReturnValue:
        """Adds, replaces or removes a line, a zone or an ignored region."""
        camera, name = named_camera(), request.args.get("name", "")
        if name in getattr(camera.shapes, kind):
            raise UserError(f"{name!r} was given with the camera. Change it there, or use another name.")
        if request.method == "PUT":
            try:
                shapes = msgspec.convert({kind: {name: _body()}}, Shapes)
            except msgspec.ValidationError as error:
                raise UserError(f"{str(error).partition(' - at')[0]}.") from None
            check_drawn(connected(), camera, shapes)
            registry().draw(camera, shapes.over)
        elif name in getattr(camera.drawn, kind):
            registry().draw(camera, lambda drawn: drawn.without(kind, name))
        else:
            raise NotFound(f"There is none named {name!r}.")
        return "", 204

    @api.get("/picture")
    def preview() -> ResponseReturnValue:
        """The camera's newest preview with its results. Asking makes the decoder produce previews."""
        camera, servers = named_camera(), connected()
        previews.ask_for(servers.queues, camera, Interest.CLOSE if "large" in request.args else Interest.SOME)
        newest = served_preview(servers, camera, unless=request.args.get("unless", type=int))
        return _json(newest._asdict()) if newest else ("", 204)

    @api.get("/events")
    def events() -> ResponseReturnValue:
        """The newest events of each named camera, newest first."""
        names, count = request.args.getlist("camera"), request.args.get("count", 100, type=int)
        if not 1 <= len(names) <= MAX_CAMERAS_PER_REQUEST or not 1 <= count <= MAX_EVENTS:
            raise UserError(
                f"Name 1 to {MAX_CAMERAS_PER_REQUEST} cameras, and ask for 1 to {MAX_EVENTS} events of each."
            )
        newest = ResultReader(connected().results).newest(map(Topic.EVENTS.stream, names), count)
        return _json([msgspec.Raw(entry.data) for entries in newest for entry in entries])

    return api


def _describe(camera: Camera, status: Status) -> dict[str, Any]:
    """A camera as `GET /api/cameras` lists it."""
    return {
        "name": camera.name,
        "source": redact(camera.source),
        "main_source": camera.main_source and redact(camera.main_source),
        "live": camera.live,
        "time": status.published.position.time,
        "shapes": camera.all_shapes,
        "drawn": camera.drawn,
        "run": status.run,
        "state": status.health.state,
        "detail": status.health.detail,
        "model": status.detector.model,
        "frames": status.published.frames,
        "frames_detected": status.detector.frames_detected,
        "frames_dropped": status.published.frames_dropped,
        "reconnects": status.health.reconnects,
        "frozen_seconds": status.health.frozen_seconds,
        "still_decoding": status.health.still_decoding,
        "in_view": status.published.in_view,
        "lines": status.counts.lines,
        "zones": _zone_totals(status),
        "occupancy_known": not status.health.state.is_blind,
    }


def _zone_totals(status: Status) -> Mapping[str, Mapping[str, object]]:
    """The zones' totals by name and label, with None for an occupancy that is unknown."""
    if not status.health.state.is_blind:
        return status.counts.zones
    return {
        name: {label: asdict(zone) | {"inside": None} for label, zone in totals.items()}
        for name, totals in status.counts.zones.items()
    }


def _body() -> Any:
    """The request's body, decoded from JSON."""
    if not request.is_json:  # A form on another site cannot send this type.
        raise UnsupportedMediaType("Send Content-Type: application/json.")
    try:
        return msgspec.json.decode(request.get_data())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise UserError("The body is not JSON.") from None


def _json(value: Any, status: int = 200) -> flask.Response:
    return flask.Response(msgspec.json.encode(value), status, mimetype="application/json")
