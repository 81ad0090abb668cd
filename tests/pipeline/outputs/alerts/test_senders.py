import base64
import hashlib
import hmac
import json
import socket
import threading

import msgspec
import pytest

from tests.support.alerts import destination_of, event_of
from tests.support.mqtt import Listener, mosquitto
from tests.support.servers import certificate, free_port, wait_for
from tests.support.webhooks import Webhook
from tracklane.pipeline.domain.alerts import EVENT_FIELDS
from tracklane.pipeline.domain.messages import Attribute
from tracklane.pipeline.outputs.alerts import notification
from tracklane.pipeline.outputs.alerts.opening import open_sender, send_test
from tracklane.pipeline.outputs.alerts.sender import Alert, Refused, Rejected, SendFailed


def alert_of(**fields):
    return Alert(event := event_of(**fields), msgspec.json.encode(event))


@pytest.mark.parametrize("secret", ["key of ours", "whsec_" + base64.b64encode(b"key of ours").decode()])
def test_a_webhook_gets_the_event_signed(webhook, secret, monkeypatch):
    monkeypatch.setenv("SECRET", secret)
    monkeypatch.setenv("PASSWORD", "p@ss/#")
    url = f"HTTP://me:${{PASSWORD}}@127.0.0.1:{webhook.port}/in?a=b@localhost"
    sender, alert = open_sender(destination_of(url, secret="${SECRET}")), alert_of()
    for each in (alert, alert, alert_of()):
        sender.send(each)
    first, repeat, other = (each.headers for each in webhook.requests)
    assert (webhook.requests[0].path, webhook.requests[0].body) == ("/in?a=b@localhost", alert.json)
    assert base64.b64decode(first["Authorization"].split()[1]) == b"me:p@ss/#"
    signed = f"{first['webhook-id']}.{first['webhook-timestamp']}.{alert.json.decode()}"
    signature = hmac.new(b"key of ours", signed.encode(), hashlib.sha256).digest()
    assert first["webhook-signature"] == f"v1,{base64.b64encode(signature).decode()}"
    assert first["webhook-id"] == repeat["webhook-id"] != other["webhook-id"]


def test_a_webhooks_certificate_is_checked(tmp_path):
    with Webhook(certificate=(pair := certificate(tmp_path))) as webhook:
        with pytest.raises(SendFailed, match="certificate is not trusted"):
            send_test(destination_of(webhook.url))
        send_test(destination_of(f"{webhook.url}#ca={pair[0].name}"))
        assert [event["type"] for event in webhook.events] == ["test"]


@pytest.mark.parametrize("scheme", ["http", "https", "mqtt", "json", "mmost"])
def test_no_failure_shows_a_token(scheme):
    destination = destination_of(f"{scheme}://hunter2:hunter2@127.0.0.1:{free_port()}/hunter2")
    with pytest.raises(SendFailed) as failure:
        send_test(destination)
    shown = f"{failure.value} {destination.name} {destination.group}"
    assert "hunter2" not in shown and "127.0.0.1" not in shown


def test_a_notification_is_a_sentence_in_which_names_stay_text(webhook):
    destination = destination_of(f"json://127.0.0.1:{webhook.port}?format=html", when={"tz": "asia/tokyo"})
    open_sender(destination).send(alert_of(time=0.0, label="cat", name="<b>[a](b){0}", camera="@everyone"))
    message = webhook.events[0]["message"].replace("&nbsp;", " ")
    assert "@everyone" not in message and "<b>" not in message and "](" not in message
    assert message.replace("\N{ZERO WIDTH SPACE}", "") == (
        "cat entered &lt;b&gt;[a](b){0} on @everyone at 1970-01-01 09:00:00 JST."
    )
    assert notification._SENTENCES.keys() >= EVENT_FIELDS.keys()


def test_a_notification_shows_attributes_as_text_on_one_line(webhook):
    attributes = {"helmet": Attribute("no", 0.9), "text": Attribute("@all\n{0}", 0.5)}
    destination = destination_of(f"json://127.0.0.1:{webhook.port}")
    open_sender(destination).send(alert_of(label="person", name="yard", attributes=attributes))
    assert webhook.events[0]["message"].startswith(
        "person (helmet: no, text: @\N{ZERO WIDTH SPACE}all {0}) entered yard on door"
    )


def test_a_service_that_rejects_a_notification_is_told_from_one_that_is_down(webhook):
    for status, kind in ((400, Rejected), (503, SendFailed)):
        webhook.answer = lambda _, status=status: status
        with pytest.raises(SendFailed, match=f"it answers {status}") as failure:
            send_test(destination_of(f"json://127.0.0.1:{webhook.port}"))
        assert type(failure.value) is kind


def test_mqtt_confirms_each_alert_also_after_a_restart_of_the_broker(tmp_path):
    port = free_port()
    sender = open_sender(destination_of(f"mqtt://127.0.0.1:{port}/site/alerts"))
    for _ in range(2):
        with mosquitto(tmp_path, port), Listener(port) as listener:
            sender.send(alert := alert_of())
            (message,) = wait_for(lambda: listener.messages)
            assert (message.topic, message.payload, message.qos) == ("site/alerts", alert.json, 1)
        with pytest.raises(SendFailed, match="refuses the connection"):
            sender.send(alert_of())


def test_a_broker_that_knows_only_mqtt_3_gets_the_alert():
    published = []

    def serve():  # Mosquitto cannot be made to refuse version 5.
        for code in (1, 0):
            with server.accept()[0] as connection:
                assert (b"MQTT\x05" if code else b"MQTT\x04") in connection.recv(1000)
                connection.sendall(bytes([0x20, 2, 0, code]))
                if not code:
                    published.append(connection.recv(1000))
                    connection.sendall(bytes([0x40, 2, 0, 1]))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        send_test(destination_of(f"mqtt://127.0.0.1:{server.getsockname()[1]}"))
    assert b"tracklane/alerts" in published[0]


def test_mqtt_over_tls_with_a_login_that_may_not_write_everywhere(tmp_path):
    plain, secure = free_port(), free_port()
    public, key = certificate(tmp_path)
    digest = base64.b64encode(hashlib.sha512(b"p@ss" + b"twelve bytes").digest()).decode()
    (tmp_path / "users").write_text(f"me:$6${base64.b64encode(b'twelve bytes').decode()}${digest}\n")
    (tmp_path / "rights").write_text("topic read #\nuser me\ntopic write allowed\n")
    settings = [f"password_file {tmp_path}/users", f"acl_file {tmp_path}/rights"]
    settings += [f"listener {secure} 127.0.0.1", f"certfile {public}", f"keyfile {key}"]
    with mosquitto(tmp_path, plain, *settings), Listener(plain) as listener:
        send_test(destination_of(f"mqtts://me:p@ss@127.0.0.1:{secure}/allowed#ca={public}"))
        assert json.loads(wait_for(lambda: listener.messages)[0].payload)["type"] == "test"
        with pytest.raises(Refused, match="Not authorized"):
            send_test(destination_of(f"mqtts://me:p@ss@127.0.0.1:{secure}/other#ca={public}"))
        with pytest.raises(SendFailed, match="refuses the connection"):
            send_test(destination_of(f"mqtts://me:wrong@127.0.0.1:{secure}/allowed#ca={public}"))
        with pytest.raises(SendFailed, match="certificate is not trusted"):
            send_test(destination_of(f"mqtts://me:p@ss@127.0.0.1:{secure}/allowed"))
