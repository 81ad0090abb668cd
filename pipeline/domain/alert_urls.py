"""Takes apart the URLs of webhooks and MQTT brokers. No error here quotes any part of a URL."""

import base64
import ssl
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.redaction import TLS_SETTING
from tracklane.pipeline.domain.sources import fill_variables

_OFF, _ON = ("off", "no", "false", "0"), ("on", "yes", "true", "1")
_MAX_TOPIC_LENGTH = 1000


class Server(NamedTuple):
    """A URL's parts, and the certificate authority that its fragment names."""

    parts: SplitResult
    ca_file: str | None


class Broker(NamedTuple):
    """An MQTT broker, and the topics to use on it."""

    host: str
    port: int
    user: str | None
    password: str | None
    is_secure: bool
    ca_file: str | None
    topic: str
    """Where alerts are published."""
    prefix: str | None
    """The topic under which the cameras' states are published, or None if they are not."""
    discovery: str | None
    """Home Assistant's discovery prefix, or None to publish nothing for it."""


def parse_server(url: str) -> Server:
    """Checks a URL whose variables have been filled in."""
    setting = TLS_SETTING.search(url)
    if setting and not setting["ca"]:
        raise UserError("takes only #ca=FILE for its certificate.")
    url = url[: setting.start()] if setting else url
    try:
        parts = urlsplit(url)
        is_valid = bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError("has no valid host and port.")
    if "#" in url or "://" in parts.path.partition(",")[2] or " " in parts.netloc or not url.isprintable():
        raise UserError("is not one URL. Put several in a list, and write # as %23.")
    if setting:
        try:
            ssl.create_default_context(cafile=setting["ca"])
        except OSError:
            raise UserError("has a #ca= file that is not a readable certificate in PEM format.") from None
    return Server(parts, setting["ca"] if setting else None)


def parse_broker(url: str) -> Broker:
    """Checks `mqtt://USER:PASSWORD@HOST:PORT/TOPIC?state=PREFIX&discovery=PREFIX`."""
    parts, ca_file = parse_server(url)
    defaults = {"state": "tracklane", "discovery": "homeassistant"}
    options = {name.lower(): value for name, value in parse_qsl(parts.query, keep_blank_values=True)}
    if options.keys() - defaults.keys():
        raise UserError("has an unknown option. It can have state= and discovery=.")

    def prefix(name: str) -> str | None:
        value = options.get(name, "on")
        return None if value.lower() in _OFF else defaults[name] if value.lower() in _ON else _topic(value)

    is_secure = parts.scheme == "mqtts"
    return Broker(
        host=parts.hostname or "",
        port=parts.port or (8883 if is_secure else 1883),
        user=parts.username and unquote(parts.username),
        password=parts.password and unquote(parts.password),
        is_secure=is_secure,
        ca_file=ca_file,
        topic=_topic(unquote(parts.path).strip("/") or "tracklane/alerts"),
        prefix=prefix("state"),
        discovery=prefix("discovery"),
    )


def signing_key(secret: str) -> bytes:
    """Returns the bytes of a rule's `secret`. As in Standard Webhooks, base64 follows a leading `whsec_`."""
    text = fill_variables(secret).strip()
    try:
        is_encoded = text.startswith("whsec_")
        key = base64.b64decode(text.removeprefix("whsec_") + "==") if is_encoded else text.encode()
    except ValueError:
        key = b""
    if not key:
        raise UserError("`secret` is empty, or is not base64 after `whsec_`.")
    return key


def _topic(text: str) -> str:
    topic = text.strip("/")
    is_plain = topic.isprintable() and not {"+", "#"} & set(topic) and not topic.startswith("$")
    if not (is_plain and 0 < len(topic) <= _MAX_TOPIC_LENGTH):
        raise UserError("has a topic that is empty or too long, starts with $, or holds + or #.")
    return topic
