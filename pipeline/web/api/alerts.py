"""The routes that list, save, test and remove alert rules. No reply holds a destination's URL or a secret."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import flask
from flask import request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Conflict, NotFound

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.alerts import parse_alerts, unknown_attribute, write_condition
from tracklane.pipeline.config.sections import setting_name
from tracklane.pipeline.domain.alerts import (
    MAX_DESTINATIONS,
    MQTT_SCHEMES,
    WEBHOOK_SCHEMES,
    AlertRule,
    Destination,
    destinations_of,
    scheme_of,
)
from tracklane.pipeline.domain.heartbeats import OutputsHeartbeat
from tracklane.pipeline.domain.sources import has_variables
from tracklane.pipeline.outputs.alerts.opening import send_test
from tracklane.pipeline.outputs.alerts.sender import SendFailed
from tracklane.pipeline.transport.saved_alerts import SavedAlerts
from tracklane.pipeline.web.api import exchange
from tracklane.pipeline.web.api.attributes import known_attributes
from tracklane.pipeline.web.api.exchange import NO_CONTENT, reply, site
from tracklane.pipeline.web.auth import require_operator

routes = flask.Blueprint("alerts", __name__)
routes.before_request(require_operator)

_TEST_THREADS = 8


@routes.get("/alerts")
def list_rules() -> ResponseReturnValue:
    workers = site().outputs_workers()
    rules = {name: rule.without_secrets() for name, rule in _store().rules().items()} | _file_rules(workers)
    return reply([_describe(rule, workers) for rule in rules.values()])


@routes.route("/alerts", methods=["POST", "PUT"])
def save_rule() -> ResponseReturnValue:
    """Adds a rule with POST, or replaces one with PUT."""
    name, before = request.args.get("name", ""), _saved_rule() if request.method == "PUT" else None
    rule = _requested_rule(name, before)
    if mistake := unknown_attribute(
        rule.when, known_attributes() | dict(before.when.attributes if before else ())
    ):
        raise UserError(f"No camera has {mistake}")
    from_files = _file_rules(site().outputs_workers())
    others = (each for each in (_store().rules() | from_files).values() if each.name != name)
    if sum(len(each.to) for each in (rule, *others)) > MAX_DESTINATIONS:
        raise UserError(f"The alerts may have {MAX_DESTINATIONS} destinations at most.")
    if name in from_files or not _store().save(rule, before):
        raise Conflict(f"There is already an alert named {name!r}.")
    return NO_CONTENT


@routes.delete("/alerts")
def remove_rule() -> ResponseReturnValue:
    _store().remove(_saved_rule())
    return NO_CONTENT


@routes.post("/alerts/test")
def test_rule() -> ResponseReturnValue:
    """Sends a test to each destination of the rule in the body, or without one, of the saved rule."""
    name = request.args.get("name", "")
    rule = _requested_rule(name, _store().rules().get(name)) if request.content_length else _saved_rule()
    with ThreadPoolExecutor(_TEST_THREADS) as pool:
        return reply(list(pool.map(_try, destinations_of([rule]))))


def _try(destination: Destination) -> dict[str, str]:
    try:
        send_test(destination)
    except SendFailed as failure:
        return {"scheme": destination.scheme, "trouble": str(failure)}
    return {"scheme": destination.scheme, "trouble": ""}


def _store() -> SavedAlerts:
    return SavedAlerts(site().servers.results)


def _file_rules(workers: Sequence[OutputsHeartbeat]) -> dict[str, AlertRule]:
    return {rule.name: rule for worker in workers for rule in worker.rules}


def _saved_rule() -> AlertRule:
    if rule := _store().rules().get(name := request.args.get("name", "")):
        return rule
    if name in _file_rules(site().outputs_workers()):
        raise Conflict(f"The alert {name!r} comes from a configuration file. Change or test it there.")
    raise NotFound(f"There is no alert named {name!r}.")


def _requested_rule(name: str, before: AlertRule | None) -> AlertRule:
    """Checks the rule in the body. A number in `to`, or `secret: true`, keeps that part of `before`."""
    settings = {setting_name(key): value for key, value in exchange.settings_body().items()}
    to, secret = settings.get("to"), settings.pop("secret", None)
    urls, kept = to if isinstance(to, list) else [to], dict(enumerate(before.to if before else ()))
    for url in urls:
        if isinstance(url, str):
            _check_harmless(url)
    if isinstance(secret, str) and has_variables(secret):
        exchange.require_token("A ${VARIABLE} would sign what is sent to any host")
    settings["to"] = [kept.get(url, url) if type(url) is int else url for url in urls]
    if secret := (before and before.secret) if secret is True else secret:
        settings["secret"] = secret
    try:
        (rule,) = parse_alerts({name: settings}, Path.cwd())
    except UserError as error:
        text = str(error).removeprefix(f"in alert {name!r}: ")
        raise UserError(text[:1].upper() + text[1:]) from None
    return rule


def _check_harmless(url: str) -> None:
    if has_variables(url):
        exchange.require_token("A ${VARIABLE} would be sent to the host that the URL names")
    if scheme_of(url.strip()) not in (*WEBHOOK_SCHEMES, *MQTT_SCHEMES) and "?" in url:
        exchange.require_token("An Apprise URL's options can send this machine's files")


def _describe(rule: AlertRule, workers: Sequence[OutputsHeartbeat]) -> dict[str, Any]:
    """A rule that is `without_secrets`, with how its destinations are doing."""
    destinations = []
    for each in destinations_of([rule]):
        troubles = (
            worker.troubles.get(name) for worker in workers for name in (each.name, f"alert {rule.name}")
        )
        counts = [worker.alerts[each.name] for worker in workers if each.name in worker.alerts]
        destinations.append(
            {
                "scheme": each.scheme,
                "active": bool(counts),
                "delivered": sum(one.delivered for one in counts),
                "trouble": next(filter(None, troubles), ""),
            }
        )
    return {
        "name": rule.name,
        "origin": "added" if rule.created else "file",
        "when": write_condition(rule.when),
        "cooldown": rule.cooldown,
        "secret": bool(rule.secret),
        "to": destinations,
    }
