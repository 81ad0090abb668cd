"""Which workers `tracklane run` starts on this machine."""

import itertools
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import joblib

from tracklane.engines import gpus
from tracklane.engines.backends.candidates import list_candidates
from tracklane.engines.backends.verdicts import VerdictFile
from tracklane.engines.bundle import Bundle
from tracklane.pipeline.video import nvdec

log = logging.getLogger(__name__)

# A process runs Python on one core at a time, which keeps about this many busy in all.
_CORES_PER_DECODER = {"software": 8, "nvdec": 3}
_CORES_PER_TRACKER = {"software": 12, "nvdec": 4}


class Member(NamedTuple):
    role: str
    options: Sequence[str] = ()


def plan_crew(
    bundle: Bundle, backend: str, devices: Sequence[int] | None, decoder: str, cameras: int | None
) -> list[Member]:
    """`cameras` is None when more may come."""
    numbers = devices or range(len(gpus.gpu_names()))
    on_gpus = [["--device", str(device)] for device in numbers]
    list_candidates(bundle, backend, None)  # Refuses what cannot work, before any process starts.
    places: list[list[str]] = [[]]
    if devices or len(numbers) > 1:
        places = [["--device", str(device)] for device in _detecting_gpus(bundle, backend, numbers)] or [[]]
    crew = [Member("inference", ["--backend", backend, *place]) for place in places]

    def count(cores_each: int, least: int = 1) -> int:
        return max(1, min(max(least, math.ceil(joblib.cpu_count() / cores_each)), cameras or 10**6))

    decoder = "nvdec" if nvdec.is_wanted(decoder) else "software"
    places = on_gpus if decoder == "nvdec" else [[]]
    for place in itertools.islice(itertools.cycle(places), count(_CORES_PER_DECODER[decoder], len(places))):
        crew.append(Member("decoder", ["--decoder", decoder, *place]))
    return crew + [Member("tracker")] * count(_CORES_PER_TRACKER[decoder])


def _detecting_gpus(bundle: Bundle, backend: str, devices: Sequence[int]) -> list[int]:
    """The GPUs that get an inference worker. Several that fell back to the CPU would fight over it."""
    usable, failed = [], {}
    for device in devices:
        candidates = list_candidates(bundle, backend, device)
        if candidates[0].gpu is None:
            continue
        causes = [VerdictFile(bundle, each).read().failure for each in candidates if each.gpu is not None]
        if backend == "auto" and all(causes):
            failed[device] = causes[-1]
        else:
            usable.append(device)
    if not usable:
        return list(failed)[:1]  # Its worker says why it falls back.
    for device, cause in failed.items():
        log.warning("GPU %d failed before, and detects nothing: %s", device, cause)
    return usable
