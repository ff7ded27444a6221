"""The predictions that every model of a binary outcome offers, in scikit-learn's conventions."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from federation.errors import InputError
from federation.stats.likelihoods import expit


class Classifier(ABC):
    classes_ = np.array([0, 1])

    @abstractmethod
    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's log odds."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, 2): the probability of not having the outcome, and of having it."""
        risk = expit(self.decision_function(X))
        return np.column_stack([1 - risk, risk])

    def predict(self, X: Any) -> np.ndarray:
        """1 where the outcome is more likely than not, else 0."""
        return (self.decision_function(X) > 0).astype(np.int64)

    def score(self, X: Any, y: Any) -> float:
        """Accuracy."""
        predicted = self.predict(X)
        if np.shape(y) != predicted.shape or not np.isin(y, (0, 1)).all():
            raise InputError("`y` must hold a 0 or a 1 for each row of `X`.")
        return float(np.mean(predicted == np.asarray(y)))
