"""Reads and checks the `alerts` section of the configuration file. No error here quotes a URL or a secret."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from tracklane.engines.errors import UserError, suggestion
from tracklane.engines.manifest import plain_label
from tracklane.pipeline.config.schedules import read_days, read_duration, read_period, write_day, write_period
from tracklane.pipeline.config.sections import named_settings, setting_name
from tracklane.pipeline.domain.alert_urls import parse_broker, parse_server, signing_key
from tracklane.pipeline.domain.alerts import (
    EVENT_FIELDS,
    MAX_DESTINATIONS,
    MQTT_SCHEMES,
    WEBHOOK_SCHEMES,
    AlertRule,
    Condition,
    Destination,
    destinations_of,
)
from tracklane.pipeline.domain.attributes import MAX_ATTRIBUTES
from tracklane.pipeline.domain.cameras import split_classes
from tracklane.pipeline.domain.redaction import TLS_SETTING, VARIABLE
from tracklane.pipeline.domain.time_zones import parse_time_zone

log = logging.getLogger(__name__)

_MAX_NAME_LENGTH = 100
_RULE_SETTINGS = "when", "to", "secret", "cooldown"
_CONDITIONS = "type", "camera", "name", "classes", "attributes", "direction", "hours", "days", "time_zone"
_ALIASES = {
    **{f"{name}s": name for name in ("type", "camera", "name", "direction")},
    "attribute": "attributes",
    **dict.fromkeys(("day", "weekday", "weekdays"), "days"),
    **dict.fromkeys(("timezone", "tz"), "time_zone"),
    "class": "classes",
    "cool_down": "cooldown",
}
_FIELD_OF_CONDITION = {"name": "name", "classes": "label", "attributes": "label", "direction": "direction"}

Value = TypeVar("Value")


def parse_alerts(
    raw: Any, folder: Path, cameras: Collection[str] = (), attributes: Collection[str] | None = None
) -> tuple[AlertRule, ...]:
    """Returns the section's rules. Paths start from `folder`.

    `cameras` and `attributes` are the names in the same file, against which the rules' own are checked.
    """
    if not isinstance(raw, dict):
        raise UserError("alerts must hold rules by name, each with its `when` and `to`.")
    rules = []
    for name, entry in raw.items():
        if not name.strip() or not name.isprintable() or len(name) > _MAX_NAME_LENGTH or "://" in name:
            raise UserError(
                f"an alert's name is up to {_MAX_NAME_LENGTH} characters on one line, and no URL."
            )
        if setting_name(name) in ("when", "to"):
            raise UserError(f"alerts must hold rules by name, with `{name}` indented under a name.")
        try:
            rules.append(_parse_rule(name, entry, folder))
        except UserError as error:
            raise UserError(f"in alert {name!r}: {error}") from None
        if sum(len(rule.to) for rule in rules) > MAX_DESTINATIONS:
            raise UserError(f"the alerts may have {MAX_DESTINATIONS} destinations at most.")
        # It is no error, since cameras may also come from commands.
        for camera in rules[-1].when.cameras:
            if camera not in cameras and (hint := suggestion(camera, cameras)):
                log.warning("The alert %r is for the camera %r, which the file lacks.%s", name, camera, hint)
        if attributes is not None and (mistake := unknown_attribute(rules[-1].when, attributes)):
            log.warning("The alert %r may never be sent. In this file, no camera has %s", name, mistake)
    return tuple(rules)


def unknown_attribute(condition: Condition, known: Collection[str]) -> str:
    """Returns the end of a sentence about a wanted attribute that is not `known`, or "" if none is."""
    unknown = (name for name, _ in condition.attributes if name not in known)
    return next((f"the attribute {name!r}.{suggestion(name, known)}" for name in unknown), "")


def write_condition(condition: Condition) -> dict[str, Any]:
    """Returns a rule's `when` as a configuration file would give it."""
    settings = {
        "type": condition.types,
        "camera": condition.cameras,
        "name": condition.names,
        "classes": condition.classes,
        "attributes": dict(condition.attributes),
        "direction": condition.directions,
        "hours": list(map(write_period, condition.hours)),
        "days": list(map(write_day, condition.days)),
        "time_zone": condition.time_zone,
    }
    return {key: value for key, value in settings.items() if value}


def _parse_rule(name: str, raw: Any, folder: Path) -> AlertRule:
    settings = named_settings(raw, _RULE_SETTINGS, "the rule", _ALIASES)
    to, secret = settings.get("to"), settings.get("secret")
    urls: list[Any] = to if isinstance(to, list) else [to]
    if not urls or not all(isinstance(url, str) for url in urls):
        raise UserError("`to` is a URL, or a list of URLs.")
    if "secret" in settings:
        if not isinstance(secret, str):
            raise UserError("`secret` is text. Put it in quotes.")
        signing_key(secret)
    rule = AlertRule(
        name=name,
        when=_parse_condition({} if settings.get("when") is None else settings["when"]),
        to=tuple(dict.fromkeys(_with_ca_located(url.strip(), folder) for url in urls)),
        secret=secret,
        cooldown=_read("cooldown", read_duration, str(settings.get("cooldown") or 0)),
    )
    for number, destination in enumerate(destinations_of([rule]), 1):
        _read(f"destination {number}", _check_destination, destination)
    return rule


def _with_ca_located(url: str, folder: Path) -> str:
    setting = TLS_SETTING.search(url)
    if not (setting and setting["ca"]) or VARIABLE.search(setting["ca"]):
        return url
    return url[: setting.start("ca")] + str((folder / Path(setting["ca"]).expanduser()).absolute())


def _check_destination(destination: Destination) -> None:
    if not destination.scheme:
        raise UserError("is not a URL such as https://HOST/PATH, mqtt://HOST/TOPIC or ntfys://TOPIC.")
    if destination.scheme in WEBHOOK_SCHEMES:
        parse_server(destination.url)
    elif destination.scheme in MQTT_SCHEMES:
        parse_broker(destination.url)
    else:
        # It takes a third of a second to load.
        from tracklane.pipeline.config.apprise_urls import load_service  # noqa: PLC0415

        load_service(destination.url)


def _parse_condition(raw: Any) -> Condition:
    settings = named_settings(raw, _CONDITIONS, "`when`", _ALIASES)

    def each(key: str, read: Callable[[str], Value], splits: bool = True) -> tuple[Value, ...]:
        """Reads a setting that is one value or a list. With `splits`, commas make a list too."""
        given = settings.get(key)
        texts = given if isinstance(given, list) else [] if given is None else [given]
        # YAML reads 01 as 1, and `no` as false, so what was typed is not known.
        if not all(isinstance(text, str) for text in texts):
            form = "a period such as 20:00-07:00" if key == "hours" else "text"
            raise UserError(f"{key} is {form}, or a list of such. Put it in quotes.")
        words = [word for text in texts for word in split_classes(text)] if splits else texts
        return tuple(_read(key, read, word) for word in words)

    zones = each("time_zone", _read_time_zone, splits=False)
    if len(zones) > 1:
        raise UserError("time_zone is one name, such as Europe/Paris.")
    condition = Condition(
        types=each("type", lambda text: _one_of(text, EVENT_FIELDS)),
        cameras=each("camera", str, splits=False),
        names=each("name", str, splits=False),
        classes=each("classes", plain_label),
        attributes=_parse_attributes(settings.get("attributes")),
        directions=each("direction", lambda text: _one_of(text, ("in", "out"))),
        hours=each("hours", read_period),
        days=tuple(sorted({day for days in each("days", read_days) for day in days})),
        time_zone=zones[0] if zones else None,
    )
    fields = {field for kind in condition.types or EVENT_FIELDS for field in EVENT_FIELDS[kind]}
    for key, field in _FIELD_OF_CONDITION.items():
        if settings.get(key) and field not in fields:
            raise UserError(f"`{key}` does not apply to {' or '.join(condition.types)} events.")
    return condition


def _parse_attributes(raw: Any) -> tuple[tuple[str, tuple[str, ...]], ...]:
    if raw is None:
        return ()
    if not isinstance(raw, dict) or len(raw) > MAX_ATTRIBUTES:
        raise UserError(f"attributes holds up to {MAX_ATTRIBUTES} names with values, as in {{helmet: [no]}}.")
    return tuple((name.strip(), _parse_values(name, given)) for name, given in raw.items())


def _parse_values(name: str, given: Any) -> tuple[str, ...]:
    """Reads the values that an attribute may have. In a list, one may hold a comma."""
    values = split_classes(given) if isinstance(given, str) else given if isinstance(given, list) else [given]
    # JSON's false may stand for `no`, `off` or `false`.
    if not values or not all(type(value) in (str, int) and plain_label(str(value)) for value in values):
        raise UserError(f"the attribute {name!r} needs a value, or a list of them. Put each in quotes.")
    return tuple(plain_label(str(value)) for value in values)


def _read(subject: str, read: Callable[[Any], Value], given: Any) -> Value:
    try:
        return read(given)
    except UserError as error:
        raise UserError(f"{subject} {error}") from None


def _one_of(text: str, choices: Collection[str]) -> str:
    if (word := setting_name(text)) not in choices:
        hint = suggestion(word, choices) or f" It can be: {', '.join(choices)}."
        raise UserError(f"cannot be {text!r}.{hint}")
    return word


def _read_time_zone(text: str) -> str:
    try:
        return parse_time_zone(text).key
    except ValueError as error:
        raise UserError(str(error)) from None
