"""The output that keeps the live cameras' states and counts on an MQTT broker, as retained messages."""

import contextlib
import time
from collections.abc import Mapping

from tracklane.pipeline.domain.alert_urls import Broker
from tracklane.pipeline.domain.alerts import digest
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.status import State
from tracklane.pipeline.outputs.alerts.backoff import Backoff
from tracklane.pipeline.outputs.alerts.mqtt import OFFLINE, ONLINE, BrokerConnection
from tracklane.pipeline.outputs.alerts.mqtt_topics import discovery_messages, state_messages, status_topic
from tracklane.pipeline.outputs.alerts.sender import SendFailed
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.alerts import forget_topics, published_topics, remember_topics
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.leases import Lease, renew_all
from tracklane.pipeline.transport.reader import ResultReader
from tracklane.pipeline.transport.statuses import with_statuses

_STEP_SECONDS = 0.5
_GRACE_SECONDS = 15.0
"""For how long a removed camera stays. A run that stops removes its cameras too, and those are to stay."""


def broker_id(broker: Broker) -> str:
    """Returns a digest that is the same for all URLs that lead to the same states on the same broker."""
    return digest(broker.host, broker.port, broker.prefix)[:8]


class MqttStates:
    """Publishes what has changed, and withdraws what is gone. It is an `Output`.

    Of several workers only one publishes, since a count that stepped back would be taken for a reset.
    """

    def __init__(self, servers: Servers, name: str, broker: Broker, owner: str | None) -> None:
        """`owner` is the ID of the worker's run, if it has one."""
        self.name = name
        self._client, self._queues, self._id = servers.results, servers.queues, broker_id(broker)
        self._prefix, self._discovery = broker.prefix or "", broker.discovery
        self._status_topic = status_topic(self._prefix)
        self._connection = BrokerConnection(broker, self._status_topic)
        self._lease_key = keys.mqtt_lease(self._id, owner)
        self._lease: Lease | None = None
        self._backoff = Backoff()
        self._cameras: dict[str, tuple[Camera, dict[str, bytes]]] = {}
        """The cameras that are published, removed ones included, each with its discovery messages."""
        self._missing_since: dict[str, float] = {}
        self._camera_of_topic: dict[str, str] = {}
        """The topics that may be retained on the broker. Redis has the same, for later workers."""
        self._sent: dict[str, bytes] = {}
        """The payloads that were confirmed on this connection."""

    def step(self, cameras: Mapping[str, Camera]) -> float:
        self._backoff.check()
        if not (self._lease and renew_all([self._lease])[0]):
            self._connection.close()
            self._lease = Lease.acquire(self._queues, self._lease_key)
        try:
            if self._lease:
                self._publish(cameras)
        except SendFailed as failure:
            self._backoff.fail(f"The {self.name} are not published: {failure}.")
        self._backoff.reset()
        return _STEP_SECONDS

    def finish(self, cameras: Mapping[str, Camera]) -> None:
        if self._lease and self._connection.poll() and renew_all([self._lease])[0]:
            with contextlib.suppress(SendFailed):  # The last will says the same.
                self._publish(cameras)
                self._connection.publish({self._status_topic: OFFLINE}, retain=True)
        self._connection.close()
        if self._lease:
            self._lease.release()

    def _publish(self, cameras: Mapping[str, Camera]) -> None:
        if not self._connection.poll():  # The broker may have lost its retained messages.
            self._sent, self._camera_of_topic = {}, published_topics(self._client, self._id)
        elif self._connection.seems_offline:
            self._sent.pop(self._status_topic, None)
        gone = self._follow(cameras)
        wanted, camera_of_topic = self._messages()
        withdrawn = [
            topic
            for topic, camera in self._camera_of_topic.items()
            if topic not in wanted and (camera in self._cameras or camera in gone)
        ]
        new = {
            topic: camera for topic, camera in camera_of_topic.items() if topic not in self._camera_of_topic
        }
        remember_topics(self._client, self._id, new)
        self._camera_of_topic |= new
        changed = {topic: payload for topic, payload in wanted.items() if self._sent.get(topic) != payload}
        if changed or withdrawn:
            self._connection.publish(dict.fromkeys(withdrawn, b"") | changed, retain=True)
        self._sent = wanted
        forget_topics(self._client, self._id, withdrawn)
        for topic in withdrawn:
            del self._camera_of_topic[topic]

    def _follow(self, cameras: Mapping[str, Camera]) -> set[str]:
        """Notes which live cameras there are. Returns the names of those whose topics are to be withdrawn."""
        live = {name: camera for name, camera in cameras.items() if camera.live}
        for name, camera in live.items():
            if name not in self._cameras or self._cameras[name][0] is not camera:
                discovery = self._discovery and discovery_messages(self._prefix, self._discovery, camera)
                self._cameras[name] = camera, discovery or {}
        missing = {*self._cameras, *self._camera_of_topic.values()} - live.keys()
        # Another run may have them.
        elsewhere = (
            missing & ResultReader(self._client).listed_cameras() - cameras.keys() if missing else set()
        )
        now = time.monotonic()
        self._missing_since = {name: self._missing_since.get(name, now) for name in missing - elsewhere}
        gone = {name for name, since in self._missing_since.items() if now - since >= _GRACE_SECONDS}
        for name in gone | elsewhere:
            self._cameras.pop(name, None)
        return gone

    def _messages(self) -> tuple[dict[str, bytes], dict[str, str]]:
        """Returns the payload that each topic should have, and the camera that each is about."""
        payloads: dict[str, bytes] = {}
        camera_of_topic: dict[str, str] = {}
        for camera, status in with_statuses(self._client, [each for each, _ in self._cameras.values()]):
            state = State.OFFLINE if camera.name in self._missing_since else status.health.state
            _, discovery = self._cameras[camera.name]
            messages = discovery | state_messages(self._prefix, camera, state, status.counts)
            payloads |= messages
            camera_of_topic |= dict.fromkeys(messages, camera.name)
        return payloads | {self._status_topic: ONLINE}, camera_of_topic
