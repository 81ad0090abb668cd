"""The HTTP API under `/api`, with a module for each group of routes. The web view uses nothing else.

Cameras are named in the query, since browsers take `..` and `/` out of a path.
"""

import flask

from tracklane.pipeline.web.api import (
    alerts,
    attributes,
    cameras,
    counts,
    events,
    evidence,
    pictures,
    shapes,
    similar,
)
from tracklane.pipeline.web.api.exchange import SITE
from tracklane.pipeline.web.site import Site


def add_api(app: flask.Flask, site: Site) -> None:
    app.extensions[SITE] = site
    for group in alerts, attributes, cameras, counts, events, evidence, pictures, shapes, similar:
        app.register_blueprint(group.routes, url_prefix="/api")
