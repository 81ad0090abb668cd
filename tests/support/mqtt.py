"""A real MQTT broker on loopback, and a client that listens to all of it."""

import contextlib
import shutil
import subprocess
import threading

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.support.servers import listening, running, wait_for


@contextlib.contextmanager
def mosquitto(folder, port, *settings):
    """Runs Mosquitto on a port. `settings` are further lines of its configuration."""
    file = folder / f"mosquitto-{port}.conf"
    # Started by root, it would become a user that cannot read the test's files.
    file.write_text("\n".join(["user root", "allow_anonymous true", f"listener {port} 127.0.0.1", *settings]))
    with running(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", file, stderr=subprocess.DEVNULL):
        wait_for(lambda: listening(port), 10)
        yield


class Listener(contextlib.AbstractContextManager):
    """Subscribes to every topic, and collects the messages."""

    def __init__(self, port):
        self.messages = []
        subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.connect("127.0.0.1", port)
        self.client.subscribe("#", qos=1)
        self.client.loop_start()
        assert subscribed.wait(10)

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()


def retained(port):
    """The broker's retained payloads, by topic."""
    with Listener(port) as listener:
        listener.client.publish("end", qos=1)  # It comes after them.
        wait_for(lambda: any(each.topic == "end" for each in listener.messages))
        return {each.topic: each.payload.decode() for each in listener.messages if each.retain}
