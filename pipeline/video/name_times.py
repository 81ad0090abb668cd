"""The times that recorders write into the names of their files and folders."""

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
_UNIX_SECONDS = re.compile(r"(?<!\d)(1[2-9]\d{8})(\d{3})?(?!\d)")
# Such as 2026-03-01, 2026/03/01, 202603/01 or 2026Y03M01D08H.
_FOLDER_DATE = re.compile(r".*(?<!\d)(20\d\d)[-_./Y]?(\d\d)[-_./M]?(\d\d)(?:D?(\d\d))?(?!\d)(.*)", re.DOTALL)
_FOLDER_HOUR = re.compile(r"/(\d\d)(?=/|\Z)")
_CLOCK = re.compile(
    r"(?<!\d)\d\d(?:\d{4}|[-_.:h]\d\d[-_.:m]\d\d)(?!\d).*|\A\d\d[-_.:h]?\d\d\Z", re.IGNORECASE
)
_MINUTE = re.compile(r"(\d\d)(?:[-_.:M]?(\d\d)S?)?")


class NamedTime(NamedTuple):
    """Unix seconds. The two differ in the hour that comes twice when the clocks go back."""

    first: float
    second: float


def time_in_name(name: str) -> NamedTime | None:
    """A date with a time of day, or Unix seconds. A time without a zone is local."""
    for found in _DATE_AND_TIME.finditer(name):
        zone, hour = found["zone"] or "", int(found["hour"])
        if found["half"]:
            hour = hour % 12 + (12 if found["half"] in "pP" else 0)
        clock = f"{hour:02}{found['minute']}{found['second'] or '00'}"
        with contextlib.suppress(ValueError):
            text = re.sub(r"\D", "", found["date"]) + f"T{clock}" + (zone if zone[:1] in "+" else "Z")
            moment = datetime.fromisoformat(text)
            return NamedTime(moment.timestamp(), moment.replace(fold=1).timestamp())
    if found_seconds := _UNIX_SECONDS.search(name):
        seconds = float(f"{found_seconds[1]}.{found_seconds[2] or 0}")
        return NamedTime(seconds, seconds)
    return None


def times_of_files(files: Sequence[Path], root: Path) -> list[NamedTime | None]:
    """When each began, by its own name or else with the help of its folders'. All lie under `root`."""
    own = [time_in_name(file.stem) for file in files]
    unnamed = [file for file, time in zip(files, own, strict=True) if not time]
    helped = {file: _time_with_folders(file) for file in unnamed}
    if _are_numbered(unnamed, all(helped.values())):
        helped = {}
    siblings = Counter(file.parent for file in unnamed)
    for file in unnamed:
        # Some recorders make a folder for each event.
        if not helped.get(file) and siblings[file.parent] == 1 and file.parent != root:
            helped[file] = time_in_name(file.parent.name)
    return [time or helped.get(file) for file, time in zip(files, own, strict=True)]


def _time_with_folders(file: Path) -> NamedTime | None:
    """For `2026-03-01/080000.mp4`, and for `2026-03-01/08/30.00.mp4`."""
    if not (date := _FOLDER_DATE.match(str(file.parent))):
        return None
    day, hours = "".join(date.group(1, 2, 3)), [date[4], *_FOLDER_HOUR.findall(date[5])]
    if hours[-1] and (minute := _MINUTE.fullmatch(file.stem)):
        return time_in_name(f"{day}_{hours[-1]}{minute[1]}{minute[2] or '00'}")
    clock = _CLOCK.search(file.stem)
    return time_in_name(f"{day}_{clock[0]}") if clock else None


def _are_numbered(files: Sequence[Path], all_could_be_times: bool) -> bool:
    """Whether the names count up, like 000001 and 000002, and only look like times of day."""
    found = [re.search(r"\d{4,}(?=\D*\Z)", file.stem) for file in files]
    numbers = {int(each[0]) for each in found if each}
    if len(numbers) < 2 or not all(found) or max(numbers) - min(numbers) >= len(numbers):
        return False
    return min(numbers) <= 1 or not all_could_be_times
