"""Decides when live streams leave a GPU's video decoder for the CPU, and when they come back.

A full NVDEC reports no error. It only gets slower, for all its streams at once.
"""

import functools
import math
import threading
import time

from tracklane.engines import gpus

FULL_LOAD = 0.9
"""Streams leave the GPU when NVDEC is busy for this share of the time."""
LOAD_WITH_ROOM = 0.6
"""Streams come back at this share. The gap to `FULL_LOAD` keeps a stream from going to and fro."""
SETTLE_SECONDS = 2.0
"""The least time between two moves, since the driver's figure takes a moment to show one."""


class NvdecBalancer:
    """Balances a process's live streams between one GPU's decoder and the CPU, moving one at a time.

    Each stream calls `should_move` at its keyframes.
    """

    def __init__(self, device: int) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._last_move = -math.inf

    def is_full(self) -> bool:
        load = gpus.decoder_load(self._device)
        return load is not None and load >= FULL_LOAD

    def should_move(self, on_gpu: bool) -> bool:
        """Returns whether the calling stream is to switch between GPU and CPU at this keyframe."""
        with self._lock:
            if time.monotonic() - self._last_move < SETTLE_SECONDS:
                return False
            load = gpus.decoder_load(self._device)
            if load is None:
                return False
            move = load >= FULL_LOAD if on_gpu else load <= LOAD_WITH_ROOM
            if move:
                self._last_move = time.monotonic()
            return move


balancer_for = functools.cache(NvdecBalancer)
"""Returns this process's one balancer for the GPU with the given index."""
