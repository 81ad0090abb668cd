"""The one value that passes from inference onward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.boxes import Floats


@dataclass(frozen=True)
class Detections:
    """What was found in one picture, as parallel arrays. An empty picture is an ordinary value."""

    boxes: Floats
    """(N, 4) left, top, right, bottom, as fractions of the picture's width and height."""
    scores: Floats
    labels: NDArray[np.str_]

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.boxes.shape != (count, 4) or self.labels.shape != (count,):
            raise ValueError(f"{count} scores, but boxes {self.boxes.shape} and labels {self.labels.shape}")

    @classmethod
    def of(cls, boxes: Any = (), scores: Any = (), labels: Any = ()) -> "Detections":
        """From lists or arrays of any numeric type."""
        return cls(
            np.asarray(boxes, np.float64).reshape(-1, 4),
            np.asarray(scores, np.float64),
            np.asarray(labels, np.str_),
        )

    def only(self, classes: Sequence[str]) -> "Detections":
        """Those of these classes. No classes stands for all."""
        return self[np.isin(self.labels, classes)] if classes else self

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: NDArray[Any]) -> "Detections":
        return Detections(self.boxes[which], self.scores[which], self.labels[which])
