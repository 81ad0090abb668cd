"""Which worker should hold each live camera. All work it out alike from the same reports, so none leads."""

import heapq
import math
from collections.abc import Collection, Sequence
from statistics import fmean

from tracklane.pipeline.transport.heartbeats import Heartbeat

_TOLERANCE = 0.1
"""Loads that differ by less than this share are even."""
_MIN_GAIN = 0.25
"""A move leaves at least this share of a difference, lest noise in the loads move the camera back."""
_MAX_MOVES = 32
"""At a time, since a camera is decoded twice while it moves."""


def assign(cameras: Collection[str], workers: Sequence[Heartbeat]) -> dict[str, set[str]]:
    """By worker's ID, for those that accept work. A camera stays where it is unless moving it helps."""
    shares: dict[str, set[str]] = {worker.id: set() for worker in workers if worker.accepting}
    if not shares:
        return shares
    # A report may be a second old. Of two that list a camera, the later lease is right.
    claims = sorted(
        (holding.token or math.inf, worker.id, name, holding.load)
        for worker in workers
        for name, holding in worker.live.items()
        if name in cameras
    )
    holders = {name: worker for _, worker, name, _ in claims}
    measured = {name: load for _, _, name, load in claims if load}
    usual = fmean(measured.values() or [1.0])
    loads = {name: measured.get(name, usual) for name in cameras}

    free = []
    for name in cameras:
        if holders.get(name) in shares:
            shares[holders[name]].add(name)
        else:
            free.append(name)
    lightest_first = sorted(
        (math.fsum(map(loads.__getitem__, held)), worker) for worker, held in shares.items()
    )
    for name in sorted(free, key=lambda name: (-loads[name], name)):
        total, worker = lightest_first[0]
        shares[worker].add(name)
        heapq.heapreplace(lightest_first, (total + loads[name], worker))

    totals = {worker: total for total, worker in sorted(lightest_first)}
    for _ in range(_MAX_MOVES):
        if not _move_one(shares, totals, loads):
            break
    return shares


def _move_one(shares: dict[str, set[str]], totals: dict[str, float], loads: dict[str, float]) -> bool:
    light, *others = sorted(totals, key=totals.__getitem__)
    for heavy in reversed(others):
        difference = totals[heavy] - totals[light]
        if difference <= _TOLERANCE * totals[heavy]:
            break
        if helpful := [name for name in shares[heavy] if loads[name] < (1 - _MIN_GAIN) * difference]:
            name = min(helpful, key=lambda name: (abs(loads[name] - difference / 2), name))
            shares[heavy].remove(name)
            shares[light].add(name)
            totals[heavy] -= loads[name]
            totals[light] += loads[name]
            return True
    return False
