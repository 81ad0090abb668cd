"""The routes that list, add, change and remove cameras."""

import time
from collections.abc import Mapping
from typing import Any

import flask
from flask import request
from flask.typing import ResponseReturnValue
from msgspec.structs import asdict, replace
from werkzeug.exceptions import BadRequest, Conflict

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.file import CameraSection, camera_section, settings_of
from tracklane.pipeline.config.reconcile import (
    checked_camera,
    redefine,
    run_defaults,
    section_of,
    served_model,
)
from tracklane.pipeline.config.sections import setting_name
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.redaction import redact, unredact
from tracklane.pipeline.domain.sources import has_variables
from tracklane.pipeline.domain.status import State, Status
from tracklane.pipeline.transport.inbox import Inbox
from tracklane.pipeline.transport.statuses import read_statuses, seconds_since_commit
from tracklane.pipeline.web.api import exchange
from tracklane.pipeline.web.api.attributes import check_no_new_function
from tracklane.pipeline.web.api.exchange import NO_CONTENT, named_camera, reply, site
from tracklane.pipeline.web.auth import may_change, require_operator

routes = flask.Blueprint("cameras", __name__)

_SHAPE_KINDS = "lines", "zones", "ignore"
_SILENT_SECONDS, _SILENT_INTERVALS = 2.0, 3
"""A live camera is stalled when its results are later than both so many seconds and so many frames."""


@routes.get("/site")
def describe_site() -> ResponseReturnValue:
    troubles = (text for worker in site().outputs_workers() for text in worker.troubles.values())
    return reply(
        {
            "local": exchange.local(time.time()),
            "time_zone": time.strftime("%Z"),
            "may_change": may_change(),
            "has_token": site().has_token,
            "troubles": sorted(set(filter(None, troubles))),
        }
    )


@routes.get("/cameras")
def list_cameras() -> ResponseReturnValue:
    client, cameras = site().servers.results, site().cameras()
    statuses, silences = read_statuses(client, cameras), seconds_since_commit(client, cameras)
    return reply(list(map(_describe, cameras, statuses, silences)))


@routes.get("/classes")
def list_classes() -> ResponseReturnValue:
    """The classes that a camera's model knows, or the default model. Empty while that is being loaded."""
    model = served_model(site().servers, named_camera() if "camera" in request.args else None)
    return reply(sorted(set(filter(None, model.labels))) if model else [])


@routes.get("/settings")
def show_settings() -> ResponseReturnValue:
    """A camera's settings without passwords, and the defaults that apply where it has none."""
    require_operator()
    camera = named_camera() if "camera" in request.args else None
    settings = {}
    if camera:
        section = section_of(camera)
        settings = _own_settings(section) | {key: redact(each) for key, each in section.sources.items()}
    return reply({"settings": settings, "defaults": settings_of(run_defaults(site().servers, camera))})


@routes.post("/cameras")
def add_camera() -> ResponseReturnValue:
    settings = exchange.settings_body()
    if not isinstance(name := settings.pop("name", None), str):
        raise UserError('Send an object with "name" and "source".')
    camera = checked_camera(site().servers, name, requested_section(name, settings, None))
    _check_still_wanted()
    site().registry.add(camera)
    return reply({"name": name}, 201)


@routes.patch("/cameras")
def change_camera() -> ResponseReturnValue:
    """Changes the settings in the body, and resets those that are null. Shapes and history stay."""
    before, changes = _changeable_camera(), exchange.settings_body()
    if any(setting_name(key) in (*_SHAPE_KINDS, "name") for key in changes):
        raise UserError("A camera's name cannot be changed, and its shapes have routes of their own.")
    section = requested_section(before.name, changes, before)
    section = replace(section, **asdict(before.all_shapes))  # They must suit the new classes.
    camera = checked_camera(site().servers, before.name, section, {before.name: before})
    _check_still_wanted()
    now = _changeable_camera()  # Checking may have taken seconds, in which someone may have drawn on it.
    camera = replace(camera, shapes=now.shapes, drawn=now.drawn)
    redefine(site().registry, now, camera, lambda old: old.added == now.added)
    return NO_CONTENT


@routes.delete("/cameras")
def remove_camera() -> ResponseReturnValue:
    site().registry.forget(_changeable_camera().name)
    return NO_CONTENT


def requested_section(name: str, changes: Mapping[str, Any], before: Camera | None) -> CameraSection:
    """Checks the settings that a request gives, over those of the camera `before`."""
    old = section_of(before) if before else None
    settings = {setting_name(key): value for key, value in changes.items()} if old else dict(changes)
    for key, source in old.sources.items() if old else ():
        if isinstance(edited := settings.get(key), str):
            settings[key] = unredact(edited, source)
            if settings[key] is None:
                raise UserError("Type the password in place of ***. It is not sent to another address.")
    kept = _own_settings(old) if old else {}
    if old and settings.get("source", old.source) != old.source:
        kept.pop("start_time", None)  # It was the other recording's.
    section = camera_section(name, kept | settings)
    check_no_new_function(section, before)
    new_sources = set(section.sources.values()) - set(old.sources.values() if old else ())
    if any(map(has_variables, new_sources)):
        exchange.require_token("A ${VARIABLE} would be sent to the host that the source names")
    return section


def _own_settings(section: CameraSection) -> dict[str, Any]:
    return {key: value for key, value in settings_of(section).items() if key not in _SHAPE_KINDS}


def _changeable_camera() -> Camera:
    if (camera := named_camera()).is_given and not (camera.ended and request.method == "DELETE"):
        where = "a configuration file" if camera.configured else "the command line"
        raise Conflict(f"{camera.name} comes from {where}, which would undo this. Change it there.")
    return camera


def _check_still_wanted() -> None:
    if exchange.has_given_up():
        raise BadRequest("The request was cancelled.")


def _describe(camera: Camera, status: Status, silence: float) -> dict[str, Any]:
    """A camera as `GET /api/cameras` lists it."""
    return {
        "name": camera.name,
        "source": redact(camera.source) if may_change() else None,
        "main_source": redact(camera.main_source) if camera.main_source and may_change() else None,
        "origin": "file" if camera.configured else "command line" if camera.owner else "added",
        "live": camera.live,
        "time": status.published.position.time,
        "shapes": camera.all_shapes,
        "drawn": camera.drawn if camera.is_given else camera.all_shapes,
        "classes": camera.options.classes or (),
        "anchor": camera.options.anchor or "bottom",
        "ground": camera.options.ground,
        "run": status.run,
        "state": status.health.state,
        "detail": status.health.detail,
        "stalled": _why_stalled(camera, status, silence),
        "frame_seconds": status.published.frame_seconds,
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


def _why_stalled(camera: Camera, status: Status, silence: float) -> str:
    """Returns why a live camera that is not yet known to be offline has no new results, or "" if it has."""
    is_late = silence > max(_SILENT_SECONDS, _SILENT_INTERVALS * status.published.frame_seconds)
    if not (camera.live and is_late and status.health.state in (State.ONLINE, State.DEGRADED)):
        return ""
    if Inbox(site().servers.queues, camera).position().frame > status.published.position.frame:
        return "the tracker has stopped publishing its results"
    return "no video is arriving"


def _zone_totals(status: Status) -> Mapping[str, Mapping[str, object]]:
    """The zones' totals by name and label, with None for an occupancy that is unknown."""
    if not status.health.state.is_blind:
        return status.counts.zones
    return {
        name: {label: asdict(zone) | {"inside": None} for label, zone in totals.items()}
        for name, totals in status.counts.zones.items()
    }
