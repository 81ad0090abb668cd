"""R-CNN's classifier for one class: a linear SVM, trained by mining hard negatives."""

import warnings

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from torch import Tensor

_HARD_SCORE = -1.0001
"""A negative that scores above this violates the margin, and is kept."""
_EASY_SCORE = -1.2
"""A kept negative that scores below this after a fit is evicted."""
_MAX_NEW_NEGATIVES = 2000
"""The SVM is fitted again when it has gained more hard negatives than this."""


class HardNegativeSvm:
    """A linear SVM that is shown its negatives in parts. All features are (N, features) floats on the CPU.

    Nearly all regions are easy background, and would not fit into memory. Only those that lie within the
    margin change the result, so only they are kept.
    """

    def __init__(self, positives: Tensor) -> None:
        self._positives = positives
        self.negatives = positives[:0]
        self._new_negatives = 0
        self.weight = torch.zeros(positives.shape[1])
        self.bias = 0.0

    def scores(self, features: Tensor) -> Tensor:
        """Returns (N,) decision values. The margins lie at -1 and 1."""
        return features @ self.weight + self.bias

    def mine(self, negatives: Tensor) -> None:
        """Adds the hard negatives among these, and refits the SVM if it is untrained or has gained enough."""
        hard = negatives[self.scores(negatives) > _HARD_SCORE]
        self.negatives = torch.cat([self.negatives, hard])
        self._new_negatives += len(hard)
        if self._new_negatives > _MAX_NEW_NEGATIVES or not self.weight.any():
            self.fit()

    def fit(self) -> None:
        """Fits the SVM to its positives and kept negatives, and evicts the negatives that became easy."""
        if not len(self.negatives) or not len(self._positives):
            return
        svm = LinearSVC(loss="hinge", C=0.001, class_weight={1: 2}, intercept_scaling=10, random_state=0)
        signs = [1] * len(self._positives) + [-1] * len(self.negatives)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm.fit(torch.cat([self._positives, self.negatives]).numpy(), signs)
        self.weight = torch.tensor(svm.coef_[0]).float()
        self.bias = float(svm.intercept_[0])
        self.negatives = self.negatives[self.scores(self.negatives) >= _EASY_SCORE]
        self._new_negatives = 0
