"""The classes that one tracker has met, numbered for its compiled code."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tracklane.pipeline.tracking.classes import family_of, vote_weight
from tracklane.pipeline.tracking.records import CLASS


class ClassTable:
    """Gives each label a class index, and keeps a `CLASS` record for it."""

    def __init__(self, labels: Sequence[str] = (), proven: Sequence[str] = ()) -> None:
        self.labels: list[str] = []
        self.records = np.zeros(0, CLASS)
        self._index_of_label: dict[str, int] = {}
        self._wanted: tuple[str, ...] = ()
        for label in labels:
            self._add(label)
        self.records["proven"][self.indices_of(proven)] = True

    def want(self, labels: Sequence[str]) -> None:
        """Sets the classes that the user has asked for. Empty stands for all."""
        if tuple(labels) != self._wanted:
            self._wanted = tuple(labels)
            self.records["vote_weight"] = [vote_weight(label, labels) for label in self.labels]
            self.records["proven"] |= np.isin(self.labels, labels)

    def indices_of(self, labels: Sequence[str]) -> NDArray[np.int64]:
        """Returns each label's class index. New labels are added to the table."""
        for label in sorted(set(labels).difference(self._index_of_label)):
            self._add(label)
        return np.fromiter(map(self._index_of_label.__getitem__, labels), np.int64, len(labels))

    def labels_of(self, class_indices: NDArray[np.int64]) -> list[str]:
        return [self.labels[index] for index in class_indices.tolist()]

    def proven_labels(self) -> list[str]:
        return self.labels_of(np.flatnonzero(self.records["proven"]))

    def _add(self, label: str) -> None:
        self._index_of_label[label] = len(self.labels)
        self.labels.append(label)
        record = family_of(label), vote_weight(label, self._wanted), label in self._wanted
        self.records = np.array([*self.records.tolist(), record], CLASS)
