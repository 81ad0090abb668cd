"""The one value that passes from inference onward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.engines.colours import SIGNATURE_LENGTH


@dataclass(frozen=True)
class Detections:
    """What was found in one picture, as parallel arrays. An empty picture is an ordinary value."""

    boxes: Floats
    """(N, 4) left, top, right, bottom, as fractions of the picture's width and height."""
    scores: Floats
    labels: NDArray[np.str_]
    colours: NDArray[np.uint8]
    """(N, SIGNATURE_LENGTH), as `engines.colours` makes them."""

    def __post_init__(self) -> None:
        shapes = self.boxes.shape, self.labels.shape, self.colours.shape
        if shapes != ((len(self), 4), (len(self),), (len(self), SIGNATURE_LENGTH)):
            raise ValueError(f"{len(self)} scores, but boxes, labels and colours of shapes {shapes}")

    @classmethod
    def of(cls, boxes: Any = (), scores: Any = (), labels: Any = (), colours: bytes = b"") -> "Detections":
        """From lists or arrays of any numeric type. Without `colours`, they are unknown."""
        return cls(
            np.asarray(boxes, np.float64).reshape(-1, 4),
            np.asarray(scores, np.float64),
            np.asarray(labels, np.str_),
            np.frombuffer(colours or bytes(len(scores) * SIGNATURE_LENGTH), np.uint8).reshape(
                -1, SIGNATURE_LENGTH
            ),
        )

    def only(self, classes: Sequence[str]) -> "Detections":
        """Those of these classes. No classes stands for all."""
        return self[np.isin(self.labels, classes)] if classes else self

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: NDArray[Any]) -> "Detections":
        return Detections(self.boxes[which], self.scores[which], self.labels[which], self.colours[which])
