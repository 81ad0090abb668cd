"""Identifies this machine's CPU, for caches whose entries hold for one kind of CPU only."""

import contextlib
import functools
import itertools
import os
from pathlib import Path


@functools.cache
def cpu_identity() -> tuple[str, ...]:
    """Returns the first core's model and instruction sets, where Linux tells them, and any limit on those."""
    facts = [os.environ.get(name, "") for name in ("ONEDNN_MAX_CPU_ISA", "OV_CPU_MAX_ISA")]
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as file:
        first_core = itertools.takewhile(str.strip, file)
        facts += [line for line in first_core if line.startswith(("model name", "flags", "Features"))]
    return tuple(facts)
