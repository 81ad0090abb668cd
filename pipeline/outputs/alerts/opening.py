"""Makes the outputs that a set of alert rules needs. Each kind's library is loaded only if it is used."""

import contextlib
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.domain.alert_urls import parse_broker
from tracklane.pipeline.domain.alerts import (
    MQTT_SCHEMES,
    WEBHOOK_SCHEMES,
    AlertRule,
    Destination,
    destinations_of,
)
from tracklane.pipeline.domain.messages import SCHEMA, EventMessage
from tracklane.pipeline.outputs.alerts.delivery import AlertDelivery
from tracklane.pipeline.outputs.alerts.sender import Alert, Sender
from tracklane.pipeline.outputs.output import Output
from tracklane.pipeline.transport.connection import Servers


def open_alerts(
    servers: Servers, scope: Scope, rules: Iterable[AlertRule], folder: Path, since: int
) -> Iterator[Output]:
    """Yields an output for each destination. `folder` and `since` are as for `AlertDelivery`."""
    is_lasting = not scope.shared_since
    destinations = list(destinations_of(rules))
    for destination in destinations:
        yield AlertDelivery(servers.results, destination, open_sender(destination), folder, since, is_lasting)
    if is_lasting and (brokers := [each for each in destinations if each.scheme in MQTT_SCHEMES]):
        yield from _open_states(servers, scope, brokers)


def _open_states(servers: Servers, scope: Scope, destinations: Sequence[Destination]) -> Iterator[Output]:
    """Yields one output for each broker that is to get the cameras' states, however many rules name it."""
    from tracklane.pipeline.outputs.alerts.mqtt_state import MqttStates, broker_id  # noqa: PLC0415

    opened = set()
    for destination in destinations:
        broker = parse_broker(destination.url)
        if broker.prefix and broker_id(broker) not in opened:
            opened.add(broker_id(broker))
            yield MqttStates(servers, f"camera states for {destination.name}", broker, scope.owner)


def send_test(destination: Destination) -> None:
    """Sends an event of the type `test`, which no receiver can take for a real one. Raises `SendFailed`."""
    event = EventMessage(SCHEMA, "test", "test", 0, time.time(), f"test-{secrets.token_hex(8)}", "test")
    with contextlib.closing(open_sender(destination)) as sender:
        sender.send(Alert(event, msgspec.json.encode(event)))


def open_sender(destination: Destination) -> Sender:
    if destination.scheme in WEBHOOK_SCHEMES:
        from tracklane.pipeline.outputs.alerts.webhook import WebhookSender  # noqa: PLC0415

        return WebhookSender(destination)
    if destination.scheme in MQTT_SCHEMES:
        from tracklane.pipeline.outputs.alerts.mqtt import MqttSender  # noqa: PLC0415

        return MqttSender(destination)
    from tracklane.pipeline.outputs.alerts.notification import NotificationSender  # noqa: PLC0415

    return NotificationSender(destination)
