from datetime import datetime

import pytest

from tests.support.alerts import event_of, rule_of
from tracklane.engines.errors import UserError
from tracklane.pipeline.config.file import load_config
from tracklane.pipeline.domain.alerts import destinations_of
from tracklane.pipeline.domain.messages import Attribute

TO = "to: 'https://hooks.example/hunter2'"


def load(tmp_path, alerts, more=""):
    (tmp_path / "c.yaml").write_text(f"{more}\nalerts: {alerts}")
    return load_config(tmp_path / "c.yaml").alerts


def matches(when, **fields):
    return rule_of(when=when).when.matches(event := event_of(**fields), event.label)


def test_settings_are_read_as_people_type_them(tmp_path):
    when = (
        "{Type: Line-Crossed, cameras: [a, 'b, c'], Class: 'Car, bus', direction: IN, hours: 8pm - 7:30am, "
    )
    when += "weekdays: [Fri-Mon, wednesdays], timezone: europe/paris}"
    (rule,) = load(tmp_path, f"{{gate: {{when: {when}, cool-down: 5 mins, {TO}}}}}")
    when = rule.when
    assert (when.types, when.cameras, when.classes) == (("line_crossed",), ("a", "b, c"), ("car", "bus"))
    assert (when.directions, when.hours, when.days) == (("in",), ((72_000, 27_000),), (0, 2, 4, 5, 6))
    assert (when.time_zone, rule.cooldown) == ("Europe/Paris", 300)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (f"when: {{type: zone_enterd}}, {TO}", "Did you mean 'zone_entered'"),
        (f"when: {{days: thrusday}}, {TO}", "Did you mean 'thursday'"),
        (f"when: {{hours: 20:00-25:00}}, {TO}", "such as 20:00-07:00"),
        (f"when: {{hours: 20:00}}, {TO}", "such as 20:00-07:00"),
        (f"when: {{time_zone: Europe/Pariss}}, {TO}", "Europe/Paris"),
        (f"when: {{camera: 01}}, {TO}", "Put it in quotes"),
        (f"when: {{type: zone_left, direction: in}}, {TO}", "does not apply to zone_left"),
        (f"when: {{clases: car}}, {TO}", "Did you mean 'classes'"),
        (f"when: {{attributes: helmet}}, {TO}", "names with values"),
        (f"when: {{attributes: {{helmet: no, unsure}}}}, {TO}", "'unsure' needs a value"),
        (f"when: {{attributes: {{helmet: []}}}}, {TO}", "'helmet' needs a value"),
        (f"when: {{attributes: {{helmet: {{value: no}}}}}}, {TO}", "'helmet' needs a value"),
        (f"when: {{type: camera_offline, attributes: {{helmet: no}}}}, {TO}", "does not apply"),
        (f"cooldown: 5ms, {TO}", "such as 30s"),
        (f"secret: '', {TO}", "`secret` is empty"),
        (f"secret: '${{UNSET}}', {TO}", "UNSET is not set"),
        ("when: {}", "`to` is a URL"),
        ("to: '${UNSET}'", "UNSET is not set"),
        ("to: hooks.example/hunter2", "is not a URL"),
        ("to: 'https://hunter2:x/'", "no valid host"),
        ("to: 'https://[hunter2/'", "no valid host"),
        ("to: 'https://a.example/hunter2, https://b.example'", "Put several in a list"),
        ("to: 'https://a.example/hunter2#ca=missing.pem'", "not a readable certificate"),
        ("to: 'mqtt://a.example/hunter2/+'", "holds \\+ or #"),
        ("to: 'mqtt://a.example?hunter2=1'", "unknown option"),
        ("to: 'slak://hunter2/hunter2'", "not a URL that Apprise accepts"),
        ("to: 'tgram://hunter2'", "not a URL that Apprise accepts"),
    ],
)
def test_a_mistake_gets_a_message_without_the_token(tmp_path, rule, message):
    with pytest.raises(UserError, match=f"in alert 'gate': .*{message}") as error:
        load(tmp_path, f"{{gate: {{{rule}}}}}")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("alerts", [f"[{{{TO}}}]", f"{{{TO}}}", "{'https://hooks.example/hunter2': {}}"])
def test_rules_need_names(tmp_path, alerts):
    with pytest.raises(UserError, match="name") as error:
        load(tmp_path, alerts)
    assert "hunter2" not in str(error.value)


def test_there_is_a_limit_on_destinations():
    with pytest.raises(UserError, match="200 destinations at most"):
        rule_of([f"https://hooks.example/{number}" for number in range(201)])


def test_a_mistyped_camera_gets_a_warning(tmp_path, caplog):
    load(tmp_path, f"{{gate: {{when: {{camera: Dor}}, {TO}}}}}", "cameras: {door: 'rtsp://camera.example/a'}")
    assert "Did you mean 'door'" in caplog.text


def test_an_attributes_values_are_the_text_that_was_typed(tmp_path):
    values = "{helmet: [no, Off], vest: YES, plate: [0123, 1.50, 'A, B'], type: 'Mini_Bus, van'}"
    (rule,) = load(tmp_path, f"{{gate: {{when: {{Attributes: {values}}}, {TO}}}}}")
    assert dict(rule.when.attributes) == {
        "helmet": ("no", "off"),
        "vest": ("yes",),
        "plate": ("0123", "1.50", "a, b"),
        "type": ("mini bus", "van"),
    }
    with pytest.raises(UserError, match="in quotes"):
        rule_of(when={"attributes": {"helmet": False}})


def test_a_mistyped_attribute_gets_a_warning(tmp_path, caplog):
    camera = "cameras: {door: {source: 'rtsp://camera.example/a', attributes: {helmet: {model: helmets}}}}"
    load(tmp_path, f"{{gate: {{when: {{attributes: {{helmet: no}}}}, {TO}}}}}", camera)
    assert not caplog.text
    load(tmp_path, f"{{gate: {{when: {{attributes: {{helmit: no}}}}, {TO}}}}}", camera)
    assert "no camera has the attribute 'helmit'. Did you mean 'helmet'" in caplog.text


def test_an_event_must_have_every_attribute_that_is_asked_for():
    def has(**values):
        return matches(when, attributes={name: Attribute(each, 0.9) for name, each in values.items()} or None)

    when = {
        "type": ["zone_entered", "camera_offline"],
        "attributes": {"helmet": "no", "axles": [2, "many_more"]},
    }
    assert has(helmet="No", axles="2") and has(helmet="no", axles="Many more", vest="yes")
    assert not any([has(), has(helmet="no"), has(helmet="yes", axles="2"), has(helmet="no", axles="22")])
    assert matches(when, type="camera_offline")
    assert not matches({"attributes": when["attributes"]}, type="camera_offline")


def test_each_destination_has_its_own_name_and_group():
    urls = ["https://a.example/1", "https://a.example/2", "https://b.example", "ntfys://one", "ntfys://two"]
    destinations = list(destinations_of([rule_of(urls)]))
    assert len({each.name for each in destinations}) == len({each.group for each in destinations}) == 5
    assert next(destinations_of([rule_of(urls[2])])).group == destinations[2].group


def test_every_condition_must_hold():
    when = {"type": "line_crossed", "camera": "door", "name": "gate", "classes": "car", "direction": "in"}
    event = {"type": "line_crossed", "camera": "door", "name": "gate", "label": "car", "direction": "in"}
    assert matches(when, **event)
    assert not any(matches(when, **event | {field: "other"}) for field in event)
    assert not matches({"classes": "car"}, type="camera_offline")
    assert matches({"type": ["zone_entered", "camera_offline"], "classes": "car"}, type="camera_offline")


@pytest.mark.parametrize(
    ("when", "moment", "expected"),
    [
        ({"hours": "20:00-07:00", "days": "fri"}, "2026-07-03T19:59:59+02:00", False),
        ({"hours": "20:00-07:00", "days": "fri"}, "2026-07-03T20:00:00+02:00", True),
        ({"hours": "20:00-07:00", "days": "fri"}, "2026-07-04T06:59:59+02:00", True),
        ({"hours": "20:00-07:00", "days": "fri"}, "2026-07-04T07:00:00+02:00", False),
        ({"hours": "20:00-07:00", "days": "fri"}, "2026-07-03T03:00:00+02:00", False),
        ({"hours": ["9-12", "14-24"]}, "2026-01-05T23:59:59+01:00", True),
        ({"hours": ["9-12", "14-24"]}, "2026-01-05T13:30:00+01:00", False),
        ({"hours": "00:00-24:00"}, "2026-01-05T13:30:00+01:00", True),
        ({"days": "weekends"}, "2026-07-04T00:30:00+02:00", True),
        ({"days": "weekends"}, "2026-07-06T00:30:00+02:00", False),
    ],
)
def test_hours_and_days_go_by_the_events_time(when, moment, expected, in_paris):
    time = datetime.fromisoformat(moment).timestamp()
    assert matches(when, time=time) is expected
    assert (
        matches(
            when | {"time_zone": "Etc/UTC"}, time=time + datetime.fromisoformat(moment).utcoffset().seconds
        )
        is expected
    )
