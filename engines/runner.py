"""The interface that every inference back end implements."""

from collections import Counter
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.manifest import Size


class Runner(Protocol):
    """Runs a bundle's graph on one device, in one precision."""

    description: str
    """The back end, device and precision, for people: "openvino on the CPU (fp32)"."""
    precision: str
    on_gpu: bool
    lanes: int
    """The number of concurrent inference slots: how many threads may call `run` at once, so that transfer,
    compute and the threads' own work overlap."""
    max_batch: int

    def prepare(self, size: Size) -> None:
        """Compiles the engine for an input size, unless it exists. `run` calls this when it must.

        Compiling may take minutes, during which other sizes still run.
        """

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Runs the graph on 1 to `max_batch` RGB pictures, (batch, height, width, 3).

        Returns the output that `engines.bundle` describes. A detector's candidates beyond each picture's
        `TOP_CANDIDATES` best may be left out. The caller owns both arrays.
        """

    def layer_precisions(self, size: Size) -> Counter[str]:
        """Counts the layers of the engine for `size` by the precision that they really compute in."""

    def close(self) -> None:
        """Frees whatever the runner holds on a GPU."""
