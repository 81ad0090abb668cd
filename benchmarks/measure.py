"""Times a whole command from outside: start-up, every child process and shutdown included."""

import contextlib
import subprocess
import time
from collections import Counter
from typing import NamedTuple

import psutil

_SAMPLE_SECONDS = 0.1


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: Counter
    """By stage."""
    peak_megabytes: float
    """The highest sum of the processes' resident memory, which counts shared libraries once in each."""


def stage_of(process):
    words = " ".join(process.cmdline()).split()
    if "stage" in words:
        return words[words.index("stage") + 1]
    return "redis" if process.name().endswith("-server") else "main"


def measure(command):
    began, cpu, stages, peak = time.perf_counter(), {}, {}, 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as root:
        processes, listed = [root], 0
        while True:
            with contextlib.suppress(psutil.TimeoutExpired):
                if root.wait(_SAMPLE_SECONDS) != 0:
                    raise SystemExit(f"{command[0]} failed")
                break
            # Listing children reads all of /proc, which would cost the run if done each time.
            if relist := time.perf_counter() - listed > 0.3:
                processes, listed = [root, *root.children(recursive=True)], time.perf_counter()
            memory = 0
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    if relist and process.cmdline():
                        stages[process.pid] = stage_of(process)
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    memory += process.memory_info().rss
            peak = max(peak, memory)
    by_stage = Counter()
    for pid, seconds in cpu.items():
        by_stage[stages.get(pid, "main")] += seconds
    return Cost(time.perf_counter() - began, by_stage, peak / 2**20)
