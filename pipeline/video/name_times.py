"""Parses the times that recorders write into the names of their files and folders."""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

# The year comes first, since 01-02-2026 may be either of two days.
_DATE_AND_TIME = re.compile(
    r"(?<!\d)(?P<date>20\d\d(?P<mark>[-_.]?)\d\d(?P=mark)\d\d)(?:[-_ .T]|[-_ ]at[-_ ]|__| - )?"
    r"(?P<hour>\d\d)[-_.:h]?(?P<minute>\d\d)(?:[-_.:m]?(?P<second>\d\d)(?:\d{3})?)?(?!\d)"
    r"(?P<zone>Z|[-_ ]?UTC|\+\d\d:?\d\d(?!\d))?(?:[-_ \u202f]?(?P<half>[AP])M(?![a-z]))?",
    re.IGNORECASE,
)
_UNIX_SECONDS = re.compile(r"(?<!\d)(?P<seconds>1[2-9]\d{8})(?P<milliseconds>\d{3})?(?!\d)")
# Such as 2026-03-01, 2026/03/01, 202603/01 or 2026Y03M01D08H.
_FOLDER_DATE = re.compile(
    r".*(?<!\d)(?P<year>20\d\d)[-_./Y]?(?P<month>\d\d)[-_./M]?(?P<day>\d\d)"
    r"(?:D?(?P<hour>\d\d))?(?!\d)(?P<rest>.*)",
    re.DOTALL,
)
_FOLDER_HOUR = re.compile(r"/(\d\d)(?=/|\Z)")
_CLOCK = re.compile(
    r"(?<!\d)\d\d(?:\d{4}|[-_.:h]\d\d[-_.:m]\d\d)(?!\d).*|\A\d\d[-_.:h]?\d\d\Z", re.IGNORECASE
)
_MINUTE = re.compile(r"(?P<minute>\d\d)(?:[-_.:M]?(?P<second>\d\d)S?)?")


class NamedTime(NamedTuple):
    """The moment that a name states, in Unix seconds.

    When the clocks go back, an hour of local times comes twice. Only then do the two readings differ.
    """

    first: float
    second: float


def time_in_name(name: str) -> NamedTime | None:
    """Finds a date with a time of day, or Unix seconds, in a name. A time without a zone is local."""
    for found in _DATE_AND_TIME.finditer(name):
        zone = found["zone"] or ""
        if zone and not zone.startswith("+"):
            zone = "Z"
        hour = int(found["hour"])
        if found["half"]:
            hour = hour % 12 + (12 if found["half"] in "pP" else 0)
        clock = f"{hour:02}{found['minute']}{found['second'] or '00'}"
        date = re.sub(r"\D", "", found["date"])
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(f"{date}T{clock}{zone}")
            return NamedTime(moment.timestamp(), moment.replace(fold=1).timestamp())
    if unix := _UNIX_SECONDS.search(name):
        seconds = float(f"{unix['seconds']}.{unix['milliseconds'] or 0}")
        return NamedTime(seconds, seconds)
    return None


def times_of_files(files: Sequence[Path], root: Path) -> list[NamedTime | None]:
    """Returns when each file under `root` began, by its own name or else with its folders' names."""
    own = [time_in_name(file.stem) for file in files]
    unnamed = [file for file, time in zip(files, own, strict=True) if not time]
    by_folder = {file: _time_with_folders(file) for file in unnamed}
    if _are_numbered(unnamed, all(by_folder.values())):
        by_folder = {}
    siblings = Counter(file.parent for file in unnamed)
    for file in unnamed:
        # Some recorders make a folder for each event.
        if not by_folder.get(file) and siblings[file.parent] == 1 and file.parent != root:
            by_folder[file] = time_in_name(file.parent.name)
    return [time or by_folder.get(file) for file, time in zip(files, own, strict=True)]


def _time_with_folders(file: Path) -> NamedTime | None:
    """Reads a time split across a path, as in `2026-03-01/080000.mp4` or `2026-03-01/08/30.00.mp4`."""
    if not (date := _FOLDER_DATE.match(str(file.parent))):
        return None
    day = "".join(date.group("year", "month", "day"))
    hour_folders = _FOLDER_HOUR.findall(date["rest"])
    hour = hour_folders[-1] if hour_folders else date["hour"]
    if hour and (name := _MINUTE.fullmatch(file.stem)):
        return time_in_name(f"{day}_{hour}{name['minute']}{name['second'] or '00'}")
    clock = _CLOCK.search(file.stem)
    return time_in_name(f"{day}_{clock[0]}") if clock else None


def _are_numbered(files: Sequence[Path], all_could_be_times: bool) -> bool:
    """Returns whether the names count up, like 000001 and 000002, and only look like times of day."""
    found = [re.search(r"\d{4,}(?=\D*\Z)", file.stem) for file in files]
    numbers = {int(each[0]) for each in found if each}
    if len(numbers) < 2 or not all(found) or max(numbers) - min(numbers) >= len(numbers):
        return False
    return min(numbers) <= 1 or not all_could_be_times
