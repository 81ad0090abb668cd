"""Alert rules and events, for tests and benchmarks that have no tracker."""

import itertools
import time
from pathlib import Path

import msgspec

from tracklane.pipeline.config.alerts import parse_alerts
from tracklane.pipeline.domain.alerts import destinations_of
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import SCHEMA, EventMessage
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.registry import Registry

_numbers = itertools.count()


def rule_of(to="http://127.0.0.1/hook", **settings):
    return parse_alerts({"gate": {"to": to, **settings}}, Path())[0]


def destination_of(to, **settings):
    return next(destinations_of([rule_of(to, **settings)]))


def event_of(**fields):
    defaults = {"camera": "door", "run": "r", "frame": 0, "time": time.time(), "type": "zone_entered"}
    return EventMessage(schema=SCHEMA, event_id=f"r-{next(_numbers)}", **defaults | fields)


def publish(client, **fields):
    """Adds an event to its camera's stream, and returns its ID."""
    event = event_of(**fields)
    client.xadd(keys.events(event.camera), {"data": msgspec.json.encode(event)})
    return event.event_id


def add_camera(client, name="door", **fields):
    return Registry(client).add(Camera(name=name, source="unused.mp4", **{"live": True} | fields))


def event_ids(webhook):
    return [event["event_id"] for event in webhook.events]
