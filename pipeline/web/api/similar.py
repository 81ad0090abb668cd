"""The routes that rank stored tracks by their likeness to one, and serve their crops."""

import re
from typing import Any

import flask
from flask import request
from flask.typing import ResponseReturnValue
from msgspec.structs import asdict
from werkzeug.exceptions import NotFound

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import check_name
from tracklane.pipeline.outputs.search.finding import find_similar
from tracklane.pipeline.outputs.search.results import MAX_COUNT, Filters, Match, TrackKey
from tracklane.pipeline.outputs.search.stored import NoAppearance, picture_of
from tracklane.pipeline.transport import previews
from tracklane.pipeline.web.api import exchange
from tracklane.pipeline.web.api.exchange import reply, site

routes = flask.Blueprint("similar", __name__)


@routes.get("/history/similar")
def similar_tracks() -> ResponseReturnValue:
    """The tracks that look most like the named one, best first."""
    track = _named_track()
    filters = Filters(
        cameras=tuple(exchange.camera_names("on")),
        times=exchange.period(),
        count=exchange.count(20, MAX_COUNT),
    )
    with site().history() as connection:
        try:
            found = find_similar(connection, track, filters)
        except NoAppearance:
            raise NotFound(_why_not_stored(track.camera)) from None
        has_crop = bool(picture_of(connection, track))
    blurred = set(filter(_blurs, {track.camera, *(match.camera for match in found.matches)}))
    matches = [_describe(match, match.camera in blurred) for match in found.matches]
    return reply(asdict(found) | {"matches": matches, "crop": has_crop and track.camera not in blurred})


@routes.get("/history/crop")
def crop() -> ResponseReturnValue:
    track = _named_track()
    if _blurs(track.camera):
        raise NotFound("The camera has `blur`, so its crops are not shown.")
    with site().history() as connection:
        if not (jpeg := picture_of(connection, track)):
            raise NotFound("The track has no crop.")
    return flask.Response(jpeg, mimetype="image/jpeg")


def _named_track() -> TrackKey:
    camera, run, track_id = (request.args.get(name, "") for name in TrackKey._fields)
    if not (camera and re.fullmatch(r"[0-9a-z]{1,20}", run) and re.fullmatch(r"[0-9]{1,18}", track_id)):
        raise UserError("Give the `camera`, `run` and `id` of an event about an object.")
    check_name(camera)
    return TrackKey(camera, run, int(track_id))


def _blurs(name: str) -> bool:
    """Returns whether a camera has `blur` now. One that was removed goes by the defaults."""
    camera = site().registry.cameras().get(name)
    return bool(
        site().options_of(camera).blur or (camera and previews.needs_blur(site().servers.queues, camera))
    )


def _why_not_stored(name: str) -> str:
    if not (camera := site().registry.cameras().get(name)):
        return f"How this object looked was not stored, and {name} is no longer a camera."
    if not site().options_of(camera).search_settings:
        where = "give it `search: true` in the configuration file" if camera.is_given else "see its settings"
        return (
            f"Search is off for {name}, so how its objects look is not stored. To switch it on, {where}. "
            "Only what comes after that can be found."
        )
    return (
        "How this object looks is not stored. If it has only just come, try again in a few seconds. "
        "Otherwise it came before search was switched on, or its class is not searched."
    )


def _describe(match: Match, is_blurred: bool) -> dict[str, Any]:
    fields = asdict(match)
    has_crop = fields.pop("has_picture") and not is_blurred
    return fields | {"local": exchange.local(match.time), "crop": has_crop}
