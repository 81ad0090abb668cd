"""Sends alerts as sentences to phones, chat and mail, through Apprise."""

import re

import apprise
from apprise.attachment.file import AttachFile

from tracklane.pipeline.config.apprise_urls import load_service
from tracklane.pipeline.domain.alerts import AlertRule, Destination
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.outputs.alerts.sender import Alert, Sender, SendFailed, failure_of_status
from tracklane.pipeline.outputs.attribute_text import attributes_text

_SENTENCES = {
    "track_started": "{label} appeared on {camera}",
    "track_ended": "{label} is gone from {camera}",
    "line_crossed": "{label} crossed {name} ({direction}) on {camera}",
    "zone_entered": "{label} entered {name} on {camera}",
    "zone_left": "{label} left {name} on {camera}",
    "dwell_exceeded": "{label} has been in {name} for {seconds:.0f} s on {camera}",
    "camera_online": "{camera} came online",
    "camera_degraded": "{camera} became degraded",
    "camera_offline": "{camera} went offline",
    "student_suspended": "{camera} suspended its model {name}",
    "student_resumed": "{camera} resumed its model {name}",
    "source_ended": "{camera} ended",
    "test": "Tracklane sent this test",
}
_STARTS_MARKUP = re.compile(r"[@<\]]")
"""Matches what starts a mention, a tag or a link's target."""
_STATUS = re.compile(r"\b(?:error=|HTTP )([3-5]\d\d)\b")
"""Matches the HTTP status in a service's log. Apprise has no other way to tell why a message failed."""


class NotificationSender(Sender):
    """Sends a sentence about each event, with the rule's name as its title."""

    def __init__(self, destination: Destination) -> None:
        service = load_service(destination.url)
        self.takes_pictures = service.attachment_support
        self._apprise = apprise.Apprise(service, asset=service.asset)
        self._rule = destination.rule

    def send(self, alert: Alert) -> None:
        result = self._apprise.notify(
            title=_as_text(self._rule.name),
            body=_as_text(describe(alert.event, self._rule)),
            body_format=apprise.NotifyFormat.TEXT,  # Apprise then escapes it for services that take markup.
            attach=alert.picture and AttachFile(str(alert.picture)),
        )
        if not result:
            status = _STATUS.search(" ".join(entry.message for entry in result.logs()))
            raise failure_of_status(int(status[1])) if status else SendFailed("Apprise could not send to it")


def describe(event: EventMessage, rule: AlertRule) -> str:
    """Returns a sentence that says what happened, and when by the clocks of the rule's time zone."""
    attributes = attributes_text(event.attributes)
    what = _SENTENCES.get(event.type, "{camera} reported {type}").format(
        type=event.type,
        camera=event.camera,
        label=f"{event.label} ({attributes})" if attributes else event.label,
        name=event.name,
        direction=event.direction,
        seconds=event.seconds or 0.0,
    )
    reason = f": {event.reason}" if event.reason else ""
    return f"{what} at {rule.when.local_time(event.time):%Y-%m-%d %H:%M:%S %Z}{reason}."


def _as_text(text: str) -> str:
    """Breaks mentions and links, which many chat services find even in plain text, with an unseen space."""
    return _STARTS_MARKUP.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)
