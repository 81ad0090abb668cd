"""Posts alerts to a webhook, signed as the Standard Webhooks specification describes."""

import base64
import hmac
import ssl
import time
from urllib.parse import quote

import requests

from tracklane.pipeline.domain.alert_urls import parse_server, signing_key
from tracklane.pipeline.domain.alerts import Destination, digest
from tracklane.pipeline.outputs.alerts.sender import (
    TIMEOUT_SECONDS,
    Alert,
    Sender,
    failure_of_connection,
    failure_of_status,
)

_MAX_ANSWER_BYTES = 4096


class _Session(requests.Session):
    """A session that ignores redirects. An ordinary one reads their bodies, followed or not."""

    def get_redirect_target(self, resp: requests.Response) -> None:
        return None


class WebhookSender(Sender):
    """Sends each event's JSON in a POST."""

    def __init__(self, destination: Destination) -> None:
        parts, ca_file = parse_server(destination.url)
        self._url, self._rule = parts.geturl(), destination.rule.name
        self._key = signing_key(destination.rule.secret) if destination.rule.secret else None
        self._authorities = ca_file or ssl.get_default_verify_paths().cafile or True
        self._session = _Session()

    def send(self, alert: Alert) -> None:
        try:
            with self._session.post(
                self._url,
                data=alert.json,
                headers=self._headers(alert),
                timeout=TIMEOUT_SECONDS,
                verify=self._authorities,
                allow_redirects=False,
                stream=True,
            ) as response:
                # The connection can be used again only once the answer has been read.
                if (length := response.raw.length_remaining) is not None and length <= _MAX_ANSWER_BYTES:
                    response.raw.drain_conn()
        except (OSError, ValueError) as error:
            raise failure_of_connection(error) from None
        if not 200 <= response.status_code < 300:
            raise failure_of_status(response.status_code)

    def close(self) -> None:
        self._session.close()

    def _headers(self, alert: Alert) -> dict[str, str]:
        message_id = f"msg_{digest(self._rule, alert.event.camera, alert.event.event_id)}"
        timestamp = str(int(time.time()))
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "Tracklane",
            "Tracklane-Alert": quote(self._rule, safe=""),
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
        }
        if self._key:
            signature = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + alert.json, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers
