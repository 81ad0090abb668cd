"""All that is stored of one camera, from any number of sources, with a name for each form of its shapes."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.repeats import share_out
from tracklane.pipeline.analytics.runs import Points, Run
from tracklane.pipeline.analytics.spans import EARLIEST, LATEST, Spans
from tracklane.pipeline.domain.journal import UNKNOWN_REVISION, ShapeId

_CLOCK_ERROR_MS = 86_400_000


class CameraRecord:
    """A camera's runs, of which no two count the same footage. Times are Unix milliseconds."""

    def __init__(self, runs: Sequence[Run], now_ms: int) -> None:
        share_out(runs)
        self.camera = runs[0].camera
        self.runs = sorted((run for run in runs if run.share), key=lambda run: run.began_ms)
        self._now_ms = now_ms
        self.points: dict[ShapeId, Points | None] = {}
        """Each form of each line and zone, and where it was drawn if that is known."""
        for source in dict.fromkeys(run.source for run in self.runs):
            for shape, points in source.shapes(self.camera).items():
                self.points[shape] = points or self.points.get(shape)

        times = defaultdict[frozenset[ShapeId], list[Spans]](list)
        self._last_used: dict[ShapeId, int] = {}
        for run in self.runs:
            for layout, watched in run.layouts.items():
                if counted := watched & run.share:
                    times[layout].append(counted)
                    used = self._time_of_use(run, counted)
                    self._last_used |= {
                        shape: max(used, self._last_used.get(shape, EARLIEST)) for shape in layout
                    }
        layouts = {layout: Spans.union(each) for layout, each in times.items()}
        self.watched = Spans.union(layouts.values())
        self.watched_with = {
            shape: Spans.union(spans for layout, spans in layouts.items() if shape in layout)
            for shape in self.points
        }
        self.names = dict(self._name_forms())
        """What each form is called in a report. Only the current one has the shape's plain name."""

    @property
    def current_shapes(self) -> list[ShapeId]:
        """The lines and zones that the camera last counted with."""
        last = max(self._last_used.values(), default=LATEST)
        return [shape for shape, used in self._last_used.items() if used == last]

    def period(self, times: Spans, max_gap: int) -> Spans:
        """Returns the times from the camera's first video to its last, without any gap over `max_gap`.

        If `times` are limited, a live camera's period reaches to now, so that a current outage shows.
        """
        spans = list(self.watched)
        last = (self.watched & Spans.between(end=self._now_ms)).end
        if times != Spans.between() and self._now_ms - last <= max_gap and self.runs[-1].live:
            spans.append((last, self._now_ms))
        return Spans(spans, max_gap)

    def notes(self, shapes: Collection[ShapeId], intervals: Intervals) -> Iterator[str]:
        """Yields what a reader must know about these forms of the camera's shapes."""
        drawn = {(each.kind, self.names[each]) for each in shapes if each.revision != UNKNOWN_REVISION}
        for shape in sorted(shapes):
            name, watched = self.names[shape], self.watched_with[shape]
            subject = f"{self.camera}: the {shape.kind} {shape.name!r}"
            if shape.revision == UNKNOWN_REVISION and (shape.kind, name) in drawn:
                yield (
                    f"{subject} has counts from events alone, which do not say where it was. "
                    f"They are added to {name!r}, its first known form."
                )
            elif name != shape.name:
                until = f" until {intervals.shown(watched.end / 1000)}" if watched else ""
                yield f"{subject} was moved, flipped or drawn again. {name!r} is the form that it had{until}."

    def _time_of_use(self, run: Run, watched: Spans) -> int:
        """Returns when footage was tracked. A time in the future came from a wrong clock, and is ignored."""
        if not run.live:
            return run.began_ms
        return (watched & Spans.between(end=self._now_ms + _CLOCK_ERROR_MS)).end

    def _name_forms(self) -> Iterator[tuple[ShapeId, str]]:
        taken = {shape.name for shape in self.points}
        forms = defaultdict[tuple[str, str], list[ShapeId]](list)
        for shape in sorted(self.points, key=lambda each: self._last_used.get(each, EARLIEST - 1)):
            forms[shape.kind, shape.name].append(shape)
        for (_, name), oldest_first in forms.items():
            drawn = [shape for shape in oldest_first if shape.revision != UNKNOWN_REVISION]
            # A form whose footage was all run again has no rows, and must not take the first number.
            former = sorted(drawn[:-1], key=lambda shape: shape not in self._last_used)
            numbered = (f"{name} (former {number})" for number in itertools.count(1))
            names = dict(zip(former, (each for each in numbered if each not in taken), strict=False))
            first = names[former[0]] if former and former[0] in self._last_used else name
            for shape in oldest_first:
                yield shape, first if shape.revision == UNKNOWN_REVISION else names.get(shape, name)
