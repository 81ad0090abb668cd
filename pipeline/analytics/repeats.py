"""Shares time out among a camera's runs, so that a report counts nothing twice.

A run may be in several sources, as when a folder was copied. Footage may also have been run again, and then
the later run counts, by the rule that a history applies to its own runs.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tracklane.pipeline.analytics.runs import Run, Source
from tracklane.pipeline.analytics.spans import Spans

_ROUNDING_MS = 2
_MIN_REST_MS = 1000
"""Two runs of a file may differ by a frame at its end. A rest as short as that is not footage of its own."""


def share_out(runs: Sequence[Run]) -> None:
    """Narrows the `share` of each of a camera's runs to the times for which nothing else counts."""
    copies = defaultdict[str, list[Run]](list)
    for run in sorted(runs, key=lambda each: (not each.source.is_history, -each.watched.length)):
        copies[run.name].append(run)
    for same in copies.values():
        for better, worse in itertools.combinations(same, 2):
            _share_copies(better, worse)
    repeats = defaultdict[Run, list[Spans]](list)
    for earlier, later in _pairs(runs):
        if repeated := _repeated(earlier, later):
            repeats[earlier].append(repeated)
    for run, repeated_times in repeats.items():
        run.share -= Spans.union(repeated_times)
        if (run.watched & run.share).length < min(_MIN_REST_MS, run.watched.length):
            run.share = Spans()


def _share_copies(better: Run, worse: Run) -> None:
    """Gives each time to only one of two copies of a run."""
    worse.live, worse.dated, worse.origin_ms = better.live, better.dated, better.origin_ms
    worse.footage, worse.event_footage = better.footage, better.event_footage
    only_worse = worse.extent - better.extent
    if worse.source.is_history == better.source.is_history:  # A live camera may have changed folders.
        only_worse |= worse.watched - better.watched
    worse.share &= only_worse
    better.share -= only_worse


def _pairs(runs: Sequence[Run]) -> Iterator[tuple[Run, Run]]:
    """Yields each run with each later one, except where a history has already compared the two."""
    earlier = defaultdict[Source, list[Run]](list)
    for run in sorted(runs, key=lambda each: each.began_ms):
        for source, others in earlier.items():
            if source is not run.source or not source.is_history:
                yield from ((other, run) for other in others if other.name != run.name)
            elif run.event_footage:
                yield from ((other, run) for other in others if other.footage == run.event_footage)
        earlier[run.source].append(run)


def _repeated(earlier: Run, later: Run) -> Spans | None:
    """Returns the times of the `earlier` run whose footage the `later` one has watched too."""
    if (earlier.footage and earlier.footage in (later.footage, later.event_footage)) or (
        later.footage and later.footage == earlier.event_footage
    ):
        return later.extent.shifted(earlier.origin_ms - later.origin_ms, _ROUNDING_MS)
    # Two live runs overlap only if a clock was wrong, and then both are real.
    may_overlap = earlier.dated and later.dated and not (earlier.live and later.live)
    if may_overlap and earlier.extent.start < later.extent.end and later.extent.start < earlier.extent.end:
        return later.watched
    return None
