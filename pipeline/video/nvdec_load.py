"""Decides when live streams leave a GPU's video decoder for the CPU, and when they come back.

A full NVDEC reports no error. It only gets slower, for all its streams at once.
"""

import functools
import math
import threading
import time

from tracklane.engines import gpus

FULL, HAS_ROOM = 0.9, 0.6
"""Shares of the time in which NVDEC is busy. The gap between them keeps a stream from going to and fro."""
SETTLE_SECONDS = 2.0
"""The driver's figure takes a moment to show a move, so one stream moves at a time."""


class NvdecBalancer:
    """Shared by a process's live streams on one GPU. Each asks at its keyframes."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._last_move = -math.inf

    def is_full(self) -> bool:
        load = gpus.decoder_load(self._device)
        return load is not None and load >= FULL

    def should_move(self, on_gpu: bool) -> bool:
        """Whether the asking stream is to change sides now."""
        with self._lock:
            if time.monotonic() - self._last_move < SETTLE_SECONDS:
                return False
            load = gpus.decoder_load(self._device)
            if load is None or not (load >= FULL if on_gpu else load <= HAS_ROOM):
                return False
            self._last_move = time.monotonic()
            return True


balancer_for = functools.cache(NvdecBalancer)
