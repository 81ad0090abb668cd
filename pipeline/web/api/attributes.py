"""The route that lists the cameras' attributes, and the guard that keeps Python functions out of the API."""

from collections import defaultdict

import flask
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden

from tracklane.pipeline.domain.attributes import SecondStage
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.web.api.exchange import reply, site

routes = flask.Blueprint("attributes", __name__)


@routes.get("/attributes")
def list_attributes() -> ResponseReturnValue:
    return reply(known_attributes())


def known_attributes() -> dict[str, list[str] | None]:
    """Returns the values that each attribute can have, by its name.

    They are None unless all are known, as with a function, or a model that is still being loaded.
    """
    workers = heartbeats.working(site().servers.queues, "inference")
    served = {name: model.manifest for worker in workers for name, model in worker.named_models.items()}
    values, open_ended = defaultdict[str, set[str]](set), set()
    for options in (site().options_of(None), *(camera.options for camera in site().cameras())):
        for name, settings in (options.attributes or {}).items():
            manifest = settings.model and served.get(settings.second_stage.served_name)
            values[name].update(filter(None, manifest.labels if manifest else ()))
            if not manifest:
                open_ended.add(name)
    return {name: None if name in open_ended else sorted(labels) for name, labels in values.items()}


def check_no_new_function(options: CameraOptions, before: Camera | None) -> None:
    """Refuses settings that would run Python code, unless the camera already runs it in just that way."""
    attributes, search = options.attributes or {}, options.search_settings
    present = site().options_of(before).attributes or {}
    is_new = (each.function is not None and each != present.get(name) for name, each in attributes.items())
    models = options.model, search and search.model, *(each.model for each in attributes.values())
    prefix = SecondStage("function", "").served_name
    is_disguised = (model and model.strip().casefold().startswith(prefix) for model in models)
    if any(is_new) or any(is_disguised):
        raise Forbidden("A Python function can be set or changed only in the configuration file.")
