"""What a report is to cover, and the parsing of its times."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from tracklane.engines.errors import UserError, suggestion
from tracklane.pipeline.analytics.intervals import Intervals, seconds_in
from tracklane.pipeline.analytics.record import CameraRecord
from tracklane.pipeline.analytics.report import Report, StudyReport
from tracklane.pipeline.analytics.runs import Run, Source
from tracklane.pipeline.analytics.spans import EARLIEST, LATEST, Spans
from tracklane.pipeline.analytics.studies import Study
from tracklane.pipeline.analytics.tally import Tally

_HOUR = 3600
_DAYS_AGO = {"yesterday": 1, "today": 0, "tomorrow": -1}


@dataclass(frozen=True, kw_only=True)
class Request:
    """The cameras, times and studies that a report is about."""

    cameras: Collection[str] = ()
    """Without any, it is about all."""
    times: Spans
    studies: Collection[type[Study]] = ()
    by: str | None = None
    """The attribute whose values each have their own rows."""
    zone: tzinfo | None = None
    """None stands for this machine's time zone."""
    now: float

    def wants(self, camera: str) -> bool:
        return not self.cameras or camera in self.cameras

    def records(self, sources: Iterable[Source], may_lack: Collection[str] = ()) -> list[CameraRecord]:
        """Returns the record of each wanted camera, in order of name. Those in `may_lack` may have none."""
        runs = defaultdict[str, list[Run]](list)
        for source in sources:
            for run in source.runs:
                runs[run.camera].append(run)
        for name in self.cameras:
            if name not in runs and name not in may_lack:
                raise UserError(f"Nothing is stored of a camera named {name!r}.{suggestion(name, runs)}")
        wanted = sorted(filter(self.wants, runs))
        known = sorted({each for name in wanted for run in runs[name] for each in run.attributes})
        if self.by is not None and self.by not in known:
            listed = (
                f"There are: {', '.join(known)}." if known else "Only a camera with `attributes` gives any."
            )
            raise UserError(f"No track has an attribute named {self.by!r}. {listed}")
        return [CameraRecord(runs[name], int(1000 * self.now)) for name in wanted]

    def table(self, records: Sequence[CameraRecord], every: int | None) -> Report:
        """Returns the counts, or the one study. Without the seconds `every`, a study has one interval."""
        intervals = Intervals(every or _HOUR, self.zone)
        if not self.studies:
            return Tally(records, self.times, intervals, self.by)
        (study,) = self.studies
        return StudyReport(
            study, [(each, self.times) for each in records], intervals, whole=not every, by=self.by
        )


def parse_period(since: str | None, until: str | None, zone: tzinfo | None, now: float) -> Spans:
    """Returns the times from `since` up to `until`. One without a time zone of its own is in `zone`."""
    start = EARLIEST if since is None else round(1000 * _parse_time(since, zone, now))
    end = LATEST if until is None else round(1000 * _parse_time(until, zone, now))
    if start >= end:
        raise UserError("--until must be later than --since.")
    return Spans.between(start, end)


def _parse_time(text: str, zone: tzinfo | None, now: float) -> float:
    word = text.strip().lower()
    if word == "now":
        return now
    if word in _DAYS_AGO:
        today: date = datetime.fromtimestamp(now, UTC).astimezone(zone).date()
        return datetime.combine(today - timedelta(_DAYS_AGO[word]), time(), zone).timestamp()
    if word[:1].isdecimal() and (seconds := seconds_in(word.removesuffix("ago"))):
        return now - seconds
    try:
        parsed = datetime.fromisoformat(word.upper())
        return parsed.replace(tzinfo=parsed.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise UserError(
            f"{text!r} is not a day or time such as 2026-03-01, 2026-03-01T08:30, today or yesterday, nor a "
            "time ago such as 7d or 12h."
        ) from None
