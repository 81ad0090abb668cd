"""The routes that draw, change and remove a camera's lines, zones and ignored regions."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import flask
import msgspec
from flask import request
from flask.typing import ResponseReturnValue
from msgspec import Meta, Struct
from werkzeug.exceptions import Conflict, NotFound

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.reconcile import check_drawn
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.shapes import MAX_SHAPES, Shapes
from tracklane.pipeline.web.api import exchange
from tracklane.pipeline.web.api.exchange import NO_CONTENT, named_camera, site

routes = flask.Blueprint("shapes", __name__)


class _Change(Struct, forbid_unknown_fields=True):
    """One shape as the caller last saw it, and as it is to be. None stands for no shape."""

    kind: Literal["lines", "zones", "ignore"]
    name: str
    before: Any = None
    after: Any = None


@routes.route("/<any(lines, zones, ignore):kind>", methods=["PUT", "DELETE"])
def draw(kind: str) -> ResponseReturnValue:
    """Adds, replaces or removes one shape, whatever it was before."""
    camera, name = named_camera(), request.args.get("name", "")
    _check_changeable(camera, kind, name)
    if request.method == "PUT":
        shapes = _one_shape(kind, name, exchange.body())
        return _draw(camera, shapes, shapes.over)
    if name not in getattr(camera.all_shapes, kind):
        raise NotFound(f"There is none named {name!r}.")
    return _draw(camera, Shapes(), lambda drawn: drawn.without(kind, name))


@routes.patch("/shapes")
def change_shapes() -> ResponseReturnValue:
    """Makes all the changes in the body, or none if a shape is no longer what the caller saw."""
    camera, added = named_camera(), Shapes()
    changes = _converted(exchange.body(), Annotated[list[_Change], Meta(max_length=2 * MAX_SHAPES)])
    for change in changes:
        _check_changeable(camera, change.kind, change.name)
        added = _shapes_of(change, change.after).over(added)

    def apply(drawn: Shapes) -> Shapes:
        for change in changes:
            expected = getattr(_shapes_of(change, change.before), change.kind).get(change.name)
            if getattr(drawn, change.kind).get(change.name) != expected:
                raise _conflict(change)
            drawn = _shapes_of(change, change.after).over(drawn.without(change.kind, change.name))
        return drawn

    return _draw(camera, added, apply)


def _draw(camera: Camera, added: Shapes, change: Callable[[Shapes], Shapes]) -> ResponseReturnValue:
    check_drawn(site().servers, camera, added)
    site().registry.draw(camera, change)
    return NO_CONTENT


def _check_changeable(camera: Camera, kind: str, name: str) -> None:
    if camera.is_given and name in getattr(camera.shapes, kind):
        raise UserError(f"{name!r} was given with the camera. Change it there, or use another name.")


def _conflict(change: _Change) -> Conflict:
    if change.before is None:
        return Conflict(f"The name {change.name!r} is taken. Choose another.")
    return Conflict(f"Someone else has changed {change.name!r} meanwhile, so nothing was saved.")


def _shapes_of(change: _Change, shape: Any) -> Shapes:
    return Shapes() if shape is None else _one_shape(change.kind, change.name, shape)


def _one_shape(kind: str, name: str, shape: Any) -> Shapes:
    if kind == "zones" and isinstance(
        shape, list
    ):  # As in the configuration file, it may be only its points.
        shape = {"points": shape}
    shapes: Shapes = _converted({kind: {name: shape}}, Shapes)
    return shapes


def _converted(value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{str(error).partition(' - at')[0]}.") from None
