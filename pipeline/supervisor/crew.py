"""Which workers `tracklane run` starts on this machine."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import joblib

from engines import gpus
from engines.bundle import Bundle
from engines.runners import torch_only
from pipeline.decoder import nvdec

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
    torch_only(bundle, backend)
    for device in devices or ():
        gpus.gpu_name(device)
    on_gpus = [["--device", str(device)] for device in devices or range(len(gpus.gpu_names()))]
    on_cpu = backend == "openvino" or (backend == "auto" and bundle.manifest.build_for("openvino"))
    places = on_gpus if (devices or len(on_gpus) > 1) and not on_cpu else [[]]
    crew = [Member("inference", ["--backend", backend, *place]) for place in places]

    def count(cores_each: int, least: int = 1) -> int:
        return max(1, min(max(least, math.ceil(joblib.cpu_count() / cores_each)), cameras or 10**6))

    decoder = "nvdec" if nvdec.is_wanted(decoder) else "software"
    places = on_gpus if decoder == "nvdec" else [[]]
    for place in itertools.islice(itertools.cycle(places), count(_CORES_PER_DECODER[decoder], len(places))):
        crew.append(Member("decoder", ["--decoder", decoder, *place]))
    return crew + [Member("tracker")] * count(_CORES_PER_TRACKER[decoder])
