"""`Detections`, the one type in which a detector's results pass from inference to everything after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.engines.colours import SIGNATURE_LENGTH


@dataclass(frozen=True)
class Detections:
    """The objects found in one picture, as parallel arrays. Having none is an ordinary value.

    Indexing with a mask or with row numbers filters all the arrays together.
    """

    boxes: Floats
    """(N, 4) left, top, right, bottom, as fractions of the picture's width and height."""
    scores: Floats
    """(N,) from 0 to 1."""
    labels: NDArray[np.str_]
    """(N,) class names."""
    colours: NDArray[np.uint8]
    """(N, SIGNATURE_LENGTH) colour signatures, as `engines.colours` makes them."""

    def __post_init__(self) -> None:
        shapes = self.boxes.shape, self.labels.shape, self.colours.shape
        if shapes != ((len(self), 4), (len(self),), (len(self), SIGNATURE_LENGTH)):
            raise ValueError(f"{len(self)} scores, but boxes, labels and colours of shapes {shapes}")

    @classmethod
    def of(cls, boxes: Any = (), scores: Any = (), labels: Any = (), colours: bytes = b"") -> "Detections":
        """Builds detections from lists or arrays of any numeric type.

        `colours` holds the bytes of the signatures. Without it they are all zero, which stands for unknown.
        """
        signatures = colours or bytes(len(scores) * SIGNATURE_LENGTH)
        return cls(
            boxes=np.asarray(boxes, np.float64).reshape(-1, 4),
            scores=np.asarray(scores, np.float64),
            labels=np.asarray(labels, np.str_),
            colours=np.frombuffer(signatures, np.uint8).reshape(-1, SIGNATURE_LENGTH),
        )

    def only(self, classes: Sequence[str]) -> "Detections":
        """Returns the detections of these classes, or all of them if `classes` is empty."""
        return self[np.isin(self.labels, classes)] if classes else self

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: NDArray[Any]) -> "Detections":
        return Detections(self.boxes[which], self.scores[which], self.labels[which], self.colours[which])
