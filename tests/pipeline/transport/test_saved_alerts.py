"""The alert rules that are kept in Redis."""

from pathlib import Path

from tests.support.alerts import rule_of
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.saved_alerts import SavedAlerts


def test_a_worker_puts_rules_back_into_an_emptied_redis_but_not_one_that_was_removed(client):
    page, worker = SavedAlerts(client), SavedAlerts(client)
    saved = rule_of(when={"attributes": {"helmet": "no"}})
    assert page.save(saved, None) and not page.save(rule_of(), None)
    (rule,) = set(worker.rules().values())
    assert rule.when == saved.when
    client.flushall()
    assert worker.rules() == SavedAlerts(client).rules() == {"gate": rule}
    page.remove(rule)
    assert not worker.rules()


def test_format_7(client):
    client.hset(keys.SAVED_ALERTS, "gate", Path(__file__).with_name("alert_format_7.json").read_bytes())
    rule = SavedAlerts(client).rules()["gate"]
    when = {"type": "line_crossed", "camera": "door", "name": "gate", "classes": "person", "direction": "in"}
    when |= {"hours": "20:00-07:00", "days": "mon-fri", "time_zone": "Europe/Paris"}
    expected = rule_of(when=when, cooldown="5m", secret="s")
    assert (rule.when, rule.to, rule.cooldown, rule.secret) == (expected.when, expected.to, 300, "s")
    assert (rule.created, rule.changed) == (1, 2)
