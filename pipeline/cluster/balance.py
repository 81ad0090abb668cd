"""Decides which worker should hold each live camera.

Every worker computes the same assignment from the same heartbeats, so no leader is needed.
"""

import heapq
import math
from collections.abc import Collection, Sequence
from statistics import fmean

from tracklane.pipeline.domain.heartbeats import CameraHolderHeartbeat

_TOLERANCE = 0.1
"""Two workers whose loads differ by less than this fraction count as even."""
_MIN_GAIN = 0.25
"""A camera moves only if its load is this fraction below the gap between two workers.

Otherwise noise in the loads could move it back.
"""
_MAX_MOVES = 32
"""The most cameras that move at a time, since a camera is decoded twice while it moves."""


def assign(cameras: Collection[str], workers: Sequence[CameraHolderHeartbeat]) -> dict[str, set[str]]:
    """The cameras of each worker that accepts work, by its ID. A camera moves only if that evens the load."""
    shares: dict[str, set[str]] = {worker.id: set() for worker in workers if worker.accepting}
    if not shares:
        return shares
    # A heartbeat may be a second old. If two list a camera, the one with the later lease is right.
    claims = sorted(
        (held.token or math.inf, worker.id, name, held.load)
        for worker in workers
        for name, held in worker.live.items()
        if name in cameras
    )
    holders = {name: worker for _, worker, name, _ in claims}
    measured = {name: load for _, _, name, load in claims if load}
    mean_load = fmean(measured.values() or [1.0])
    loads = {name: measured.get(name, mean_load) for name in cameras}

    unassigned = []
    for name in cameras:
        if holders.get(name) in shares:
            shares[holders[name]].add(name)
        else:
            unassigned.append(name)
    lightest_first = sorted(
        (math.fsum(map(loads.__getitem__, held)), worker) for worker, held in shares.items()
    )
    for name in sorted(unassigned, key=lambda name: (-loads[name], name)):
        total, worker = lightest_first[0]
        shares[worker].add(name)
        heapq.heapreplace(lightest_first, (total + loads[name], worker))

    totals = {worker: total for total, worker in sorted(lightest_first)}
    for _ in range(_MAX_MOVES):
        if not _move_one(shares, totals, loads):
            break
    return shares


def _move_one(shares: dict[str, set[str]], totals: dict[str, float], loads: dict[str, float]) -> bool:
    """Moves one camera to the least loaded worker, in place. Returns False if no move helps."""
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
