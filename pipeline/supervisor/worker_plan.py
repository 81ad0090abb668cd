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

# A process runs Python on one core at a time. With its native threads, it keeps about this many cores busy.
_CORES_PER_DECODER = {"software": 4, "nvdec": 3}
_CORES_PER_TRACKER = {"software": 12, "nvdec": 4}
_LIVE_CAMERAS_PER_DECODER = 32
"""With more, their threads wait for each other's turns in Python, which delays the results."""


class PlannedWorker(NamedTuple):
    """One worker to start: its stage, and its options for `tracklane stage`."""

    role: str
    options: Sequence[str] = ()


def plan_workers(
    bundle: Bundle,
    backend: str,
    devices: Sequence[int] | None,
    decoder: str,
    cameras: int | None,
    live_cameras: int = 0,
) -> list[PlannedWorker]:
    """Plans an inference worker for each GPU, enough decoders and trackers for the cores, and the outputs.

    `cameras` is the number of cameras, or None if more may be added. `live_cameras` is how many of
    that kind there are at the start.
    """
    numbers = devices or range(len(gpus.gpu_names()))
    on_gpus = [["--device", str(device)] for device in numbers]
    has_network = not bundle.manifest.is_motion
    if has_network:
        list_candidates(bundle, backend, None)  # Refuses what cannot work, before any process starts.
    placements: list[list[str]] = [[]]
    if devices or len(numbers) > 1:
        # Beside `motion`, cameras may have networks of their own.
        detecting = _detecting_gpus(bundle, backend, numbers) if has_network else numbers
        placements = [["--device", str(device)] for device in detecting] or [[]]
    workers = [PlannedWorker("inference", ["--backend", backend, *placement]) for placement in placements]

    def count(cores_each: int, minimum: int = 1) -> int:
        wanted = max(1, minimum, math.ceil(joblib.cpu_count() / cores_each))
        return min(wanted, cameras) if cameras else wanted

    decoder = "nvdec" if nvdec.is_wanted(decoder) else "software"
    placements = on_gpus if decoder == "nvdec" else [[]]
    for_cameras = min(math.ceil(live_cameras / _LIVE_CAMERAS_PER_DECODER), joblib.cpu_count())
    decoders = count(_CORES_PER_DECODER[decoder], max(len(placements), for_cameras))
    for placement in itertools.islice(itertools.cycle(placements), decoders):
        workers.append(PlannedWorker("decoder", ["--decoder", decoder, *placement]))
    trackers = [PlannedWorker("tracker")] * count(_CORES_PER_TRACKER[decoder])
    return [*workers, *trackers, PlannedWorker("outputs")]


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
