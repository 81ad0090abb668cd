import pytest

from tests.support.webhooks import Webhook
from tracklane.pipeline.outputs.alerts import backoff, delivery


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(backoff, "_FIRST_SECONDS", 0)
    monkeypatch.setattr(delivery, "_READ_SECONDS", 0)
