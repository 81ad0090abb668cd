"""R-CNN's classifier for one class: a linear SVM, trained by mining hard negatives."""

import warnings

import torch
from torch import Tensor

_HARD, _EASY, _REFIT_AFTER = -1.0001, -1.2, 2000


class MinedSvm:
    """Nearly all regions are easy background, and would not fit into memory. Only those that lie within the
    margin change the result, so only they are kept."""

    def __init__(self, positives: Tensor) -> None:
        """(N, features), as are the negatives."""
        self._positives, self.negatives, self._added = positives, positives[:0], 0
        self.weight, self.bias = torch.zeros(positives.shape[1]), 0.0

    def scores(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias

    def offer(self, negatives: Tensor) -> None:
        hard = negatives[self.scores(negatives) > _HARD]
        self.negatives, self._added = torch.cat([self.negatives, hard]), self._added + len(hard)
        if self._added > _REFIT_AFTER or not self.weight.any():
            self.refit()

    def refit(self) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        if not (len(self.negatives) and len(self._positives)):
            return
        svm = LinearSVC(loss="hinge", C=0.001, class_weight={1: 2}, intercept_scaling=10, random_state=0)
        signs = [1] * len(self._positives) + [-1] * len(self.negatives)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm.fit(torch.cat([self._positives, self.negatives]).numpy(), signs)
        self.weight, self.bias = torch.tensor(svm.coef_[0]).float(), float(svm.intercept_[0])
        self.negatives, self._added = self.negatives[self.scores(self.negatives) >= _EASY], 0
