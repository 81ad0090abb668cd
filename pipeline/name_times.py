"""The times that recorders write into their files' names."""

import contextlib
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

# The year comes first, since 01-02-2026 may be either of two days.
_DATE_AND_TIME = re.compile(
    r"(?<!\d)(?P<date>20\d\d(?P<mark>[-_.]?)\d\d(?P=mark)\d\d)(?:[-_ .T]|[-_ ]at[-_ ]|__| - )?"
    r"(?P<hour>\d\d)[-_.:h]?(?P<minute>\d\d)(?:[-_.:m]?(?P<second>\d\d)(?:\d{3})?)?(?!\d)"
    r"(?P<zone>Z|[-_ ]?UTC|\+\d\d:?\d\d(?!\d))?(?:[-_ \u202f]?(?P<half>[AP])M(?![a-z]))?",
    re.IGNORECASE,
)
_UNIX_SECONDS = re.compile(r"(?<!\d)(1[2-9]\d{8})(\d{3})?(?!\d)")


def times_in_names(files: Sequence[str]) -> list[float] | None:
    """Unix seconds, if every name has a time. One without a zone is local."""
    times: list[float] = []
    for file in files:
        readings = _readings(Path(file).stem)
        if not readings:
            return None
        # When the clocks go back, an hour's names come twice.
        times.append(next((each for each in readings if not times or each > times[-1]), readings[0]))
    return times


def _readings(name: str) -> list[float]:
    for found in _DATE_AND_TIME.finditer(name):
        zone = found["zone"] or ""
        hour = int(found["hour"]) % 12 + 12 * (found["half"] in "pP") if found["half"] else int(found["hour"])
        clock = f"{hour:02}{found['minute']}{found['second'] or '00'}"
        with contextlib.suppress(ValueError):
            text = re.sub(r"\D", "", found["date"]) + f"T{clock}" + (zone if zone[:1] in "+" else "Z")
            moment = datetime.fromisoformat(text)
            return [moment.replace(fold=fold).timestamp() for fold in (0, 1)]
    seconds = _UNIX_SECONDS.search(name)
    return [float(f"{seconds[1]}.{seconds[2] or 0}")] if seconds else []
