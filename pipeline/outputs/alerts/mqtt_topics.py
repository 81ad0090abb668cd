"""Spells the retained MQTT messages about a camera: its state and counts, and Home Assistant's discovery."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import msgspec

from tracklane.pipeline.domain.alerts import digest
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.status import Counts, State

_SPECIAL = re.compile(r"[%/+#$]")
_SENSORS = {
    "lines": {"in": "total_increasing", "out": "total_increasing"},
    "zones": {"occupancy": "measurement", "entered": "total_increasing"},
}
"""For each kind of shape, the fields that Home Assistant gets as sensors, each with its state class."""


def status_topic(prefix: str) -> str:
    """Returns the topic that says whether all the others are being kept up to date."""
    return f"{prefix}/status"


def state_messages(prefix: str, camera: Camera, state: State, counts: Counts) -> dict[str, bytes]:
    """Returns the payloads, by topic, of a camera's state, lines and zones."""
    messages = {_topic(prefix, camera, "state"): state.value.encode()}
    shapes = camera.all_shapes
    for name in shapes.lines:
        lines = counts.lines.get(name, {})
        by_label: dict[str, dict[str, Any]] = {
            label: {"in": each.inward, "out": each.outward} for label, each in lines.items()
        }
        totals: dict[str, Any] = {field: _sum(by_label, field) for field in _SENSORS["lines"]}
        messages[_topic(prefix, camera, "lines", name)] = msgspec.json.encode(totals | {"classes": by_label})
    for name in shapes.zones:
        zones = counts.zones.get(name, {})
        by_label = {
            label: {"occupancy": each.inside, "entered": each.entered} for label, each in zones.items()
        }
        totals = {field: _sum(by_label, field) for field in _SENSORS["zones"]}
        if state.is_blind:
            for each in (totals, *by_label.values()):
                each["occupancy"] = None
        messages[_topic(prefix, camera, "zones", name)] = msgspec.json.encode(totals | {"classes": by_label})
    return messages


def discovery_messages(prefix: str, discovery: str, camera: Camera) -> dict[str, bytes]:
    """Returns the payloads, by topic, that make a camera a device in Home Assistant."""
    device_id = f"tracklane_{digest(prefix, camera.name)[:16]}"
    device = {"identifiers": [device_id], "name": camera.name, "manufacturer": "Tracklane"}
    messages = {}
    for sensor in _sensors(prefix, camera):
        sensor_id = digest(sensor["state_topic"], sensor.get("value_template"))[:16]
        shared = {"unique_id": f"tracklane_{sensor_id}", "availability_topic": status_topic(prefix)}
        payload = msgspec.json.encode(sensor | shared | {"device": device})
        messages[f"{discovery}/sensor/{device_id}/{sensor_id}/config"] = payload
    return messages


def _sensors(prefix: str, camera: Camera) -> Iterator[dict[str, Any]]:
    state_topic = _topic(prefix, camera, "state")
    yield {"name": "State", "state_topic": state_topic, "device_class": "enum", "options": list(State)}
    for kind, fields in _SENSORS.items():
        for name in getattr(camera.all_shapes, kind):
            for field, state_class in fields.items():
                yield {
                    "name": f"{name} {field}",
                    "state_topic": _topic(prefix, camera, kind, name),
                    "value_template": f"{{{{ value_json['{field}'] }}}}",  # It takes `None` for unknown.
                    "state_class": state_class,
                }


def _sum(by_label: dict[str, dict[str, Any]], field: str) -> int:
    return sum(each[field] for each in by_label.values())


def _topic(prefix: str, camera: Camera, *levels: str) -> str:
    """Returns a topic in which each name is one level, with MQTT's special characters percent-encoded."""
    names = (_SPECIAL.sub(lambda found: quote(found[0], safe=""), name) for name in (camera.name, *levels))
    return "/".join([prefix, "cameras", *names])
