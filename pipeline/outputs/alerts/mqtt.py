"""Publishes to an MQTT broker, and waits for it to confirm each message."""

import contextlib
import itertools
import secrets
import ssl
import time
from collections.abc import Callable, Iterator, Mapping

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from tracklane.pipeline.domain.alert_urls import Broker, parse_broker
from tracklane.pipeline.domain.alerts import Destination
from tracklane.pipeline.outputs.alerts.sender import (
    TIMEOUT_SECONDS,
    Alert,
    Refused,
    Sender,
    SendFailed,
    failure_of_connection,
)

ONLINE, OFFLINE = b"online", b"offline"
_KEEP_ALIVE_SECONDS = 15
_MESSAGES_AT_ONCE = 10


class BrokerConnection:
    """A connection that is made when it is needed. It has no thread, so `poll` must be called often."""

    def __init__(self, broker: Broker, status_topic: str | None = None) -> None:
        """If the connection breaks, the broker publishes `OFFLINE` on `status_topic`, as its last will."""
        self.seems_offline = False
        """Set when `status_topic` gets `OFFLINE`, which may be the last will of an earlier connection."""
        self._broker, self._status_topic = broker, status_topic
        self._client: Client | None = None
        self._answers: list[ReasonCode] = []

    def publish(self, messages: Mapping[str, bytes], retain: bool = False) -> None:
        """Publishes payloads by topic, in order, with QoS 1. Raises `SendFailed` unless all are confirmed."""
        waiting = iter(messages.items())
        with self._closing_on_failure():
            client = self._client if self._client and self.poll() else self._connect()
            while some := list(itertools.islice(waiting, _MESSAGES_AT_ONCE)):
                self._answers.clear()
                for topic, payload in some:
                    client.publish(topic, payload, qos=1, retain=retain)
                self._wait(client, lambda: len(self._answers) >= len(some))
                for answer in self._answers:
                    if answer.is_failure:
                        raise Refused(f"the broker refuses the message ({answer})")

    def poll(self) -> bool:
        """Handles the broker's messages, and keeps the connection alive. Returns whether there is one."""
        with contextlib.suppress(SendFailed), self._closing_on_failure():
            if self._client and self._client.loop(0):
                self._drop()
        return self._client is not None

    def close(self) -> None:
        """Ends the connection, without the last will being published."""
        with contextlib.suppress(SendFailed), self._closing_on_failure():
            if self._client:
                self._client.disconnect()
        self._drop()

    def _connect(self) -> Client:
        # Only MQTT 5 tells when a message is not allowed, but some brokers know only 3.1.1.
        for version in (MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311):
            self._drop()
            self._answers.clear()
            client = self._client = self._new_client(version)
            client.connect(self._broker.host, self._broker.port, _KEEP_ALIVE_SECONDS)
            with contextlib.suppress(ConnectionResetError):
                self._wait(client, lambda: bool(self._answers))
            if self._answers and self._answers[0] != "Unsupported protocol version":
                break
        if not self._answers:
            raise SendFailed("the broker closes the connection")
        if self._answers[0].is_failure:
            raise SendFailed(f"the broker refuses the connection ({self._answers[0]})")
        if self._status_topic:
            client.subscribe(self._status_topic)
        return client

    def _new_client(self, version: MQTTProtocolVersion) -> Client:
        broker, name = self._broker, f"tracklane{secrets.token_hex(7)}"
        client = Client(CallbackAPIVersion.VERSION2, name, protocol=version, reconnect_on_failure=False)
        client.connect_timeout = TIMEOUT_SECONDS
        client.on_connect = client.on_publish = lambda _client, _data, _about, answer, _properties: (
            self._answers.append(answer)
        )
        client.on_message = lambda _client, _data, message: self._note_status(bytes(message.payload))
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.is_secure:
            client.tls_set_context(ssl.create_default_context(cafile=broker.ca_file))
        if self._status_topic:
            client.will_set(self._status_topic, OFFLINE, qos=1, retain=True)
        return client

    def _note_status(self, payload: bytes) -> None:
        self.seems_offline = payload != ONLINE

    def _wait(self, client: Client, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not is_done():
            if client.loop(1.0) and not is_done():
                raise ConnectionResetError
            if time.monotonic() > deadline:
                raise TimeoutError

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """Drops the connection on any failure, so that the library does not send old messages again."""
        try:
            yield
        except Exception as error:  # What is not a broker can make the library's parser raise anything.
            self._drop()
            raise error if isinstance(error, SendFailed) else failure_of_connection(error) from None

    def _drop(self) -> None:
        client, self._client = self._client, None
        if client and (connection := client.socket()):
            connection.close()


class MqttSender(Sender):
    """Publishes each event's JSON on the URL's topic."""

    def __init__(self, destination: Destination) -> None:
        broker = parse_broker(destination.url)
        self._topic, self._connection = broker.topic, BrokerConnection(broker)

    def send(self, alert: Alert) -> None:
        self._connection.publish({self._topic: alert.json})

    def keep_alive(self) -> None:
        self._connection.poll()

    def close(self) -> None:
        self._connection.close()
