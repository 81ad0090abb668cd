"""The routes that list events: the newest in Redis, and all that the history has."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flask
import msgspec
from flask import request
from flask.typing import ResponseReturnValue

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.alerts import EVENT_FIELDS
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.outputs.evidence.paths import snapshot_path
from tracklane.pipeline.outputs.history.browsing import NOT_WATCHED, TRACK_ENDED, Page, Place, Selection
from tracklane.pipeline.outputs.history.database import HistoryUnavailable
from tracklane.pipeline.outputs.history.rows import number_of
from tracklane.pipeline.transport.reader import ResultReader, Topic, decode_event
from tracklane.pipeline.web.api import exchange
from tracklane.pipeline.web.api.exchange import MAX_CAMERAS_PER_REQUEST, reply, site

routes = flask.Blueprint("events", __name__)

MAX_EVENTS = 1000
_STORED_TYPES = {*EVENT_FIELDS, NOT_WATCHED} - {"track_started"}


@routes.get("/events")
def newest_events() -> ResponseReturnValue:
    """The newest events of each named camera, newest first, as they were published."""
    names, cameras = request.args.getlist("camera"), site().registry.cameras()
    if not 1 <= len(names) <= MAX_CAMERAS_PER_REQUEST:
        raise UserError(f"Name 1 to {MAX_CAMERAS_PER_REQUEST} cameras.")
    reader = ResultReader(site().servers.results)
    newest = reader.newest(map(Topic.EVENTS.stream, names), exchange.count(100, MAX_EVENTS))
    texts = (entry.data for entries in newest for entry in entries)
    return reply([msgspec.Raw(text) for text in texts if not _is_predecessors(decode_event(text), cameras)])


@routes.get("/history/events")
def stored_events() -> ResponseReturnValue:
    """A page of the events that the query selects, newest first, including those on their way there."""
    selection, count, cameras = _selection(), exchange.count(50, MAX_EVENTS), site().registry.cameras()
    page, trouble = Page(selection, count), ""
    unstored = site().journals.read(site().servers.results, selection.cameras or cameras)
    page.add(each.event for each in unstored.events)
    try:
        with site().history() as connection:
            page.add_stored(connection, round(1000 * time.time()))
    except HistoryUnavailable as error:
        trouble = f"{error} Only the newest events are shown."
    folder, older = site().folder(), None
    if len(page.events) == count:
        older = "{}:{}:{}".format(*Place.of(page.events[-1]))
    events = [
        _describe(event, cameras, folder) | {"size": page.sizes.get((event.camera, event.run))}
        for event in page.events
    ]
    return reply({"events": events, "older": older, "trouble": trouble})


def _selection() -> Selection:
    types = set(request.args.getlist("type")) or _STORED_TYPES - {TRACK_ENDED}
    if not types <= _STORED_TYPES:
        raise UserError(f"`type` can be: {', '.join(sorted(_STORED_TYPES))}.")
    cameras, before = exchange.camera_names("camera"), None
    if text := request.args.get("before"):
        try:
            time_ms, number, camera = text.split(":", 2)
            before = Place(int(time_ms[:16]), int(number[:18]), camera)
        except ValueError:
            raise UserError("`before` is the `older` of the page before.") from None
    name, label = request.args.get("name", ""), request.args.get("label", "")
    times = exchange.period()
    return Selection(times=times, cameras=cameras, types=types, name=name, label=label, before=before)


def _is_predecessors(event: EventMessage, cameras: Mapping[str, Camera]) -> bool:
    """Returns whether an event is of a removed camera whose name another one has now."""
    if not (camera := cameras.get(event.camera)):
        return False
    if event.type == NOT_WATCHED:
        return 1e6 * (event.time - (event.seconds or 0)) < camera.first_added
    return number_of(event) < camera.first_added


def _describe(event: EventMessage, cameras: Mapping[str, Camera], folder: Path | None) -> dict[str, Any]:
    snapshot = folder and event.id is not None and snapshot_path(folder, event.camera, event)
    fields: dict[str, Any] = msgspec.to_builtins(event)
    return fields | {
        "local": exchange.local(event.time),
        "removed": event.camera not in cameras or _is_predecessors(event, cameras),
        "snapshot": bool(snapshot and os.access(snapshot, os.R_OK)),
        "clip": bool(snapshot and os.access(snapshot.with_suffix(".mp4"), os.R_OK)),
    }
