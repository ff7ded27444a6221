"""The predictions that every model of a binary outcome offers, in scikit-learn's conventions."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from federation.errors import InputError
from federation.models.fitted import FittedModel
from federation.stats.likelihoods import expit


class Classifier(FittedModel):
    classes_ = np.array([0, 1])

    @abstractmethod
    def decision_function(self, X: Any) -> np.ndarray:
        """Score patients.

        Args:
            X: a table of patients.

        Returns:
            Each row's log odds.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_whas500
            >>> X, y = load_whas500()
            >>> model = fedsurv.fit_cox({"north": (X, y["fstat"])}, ["age"]).model_
            >>> model.decision_function(X).shape
            (500,)
        """

    @abstractmethod
    def recalibrated(self, slope: float, intercept: float) -> Self:
        """Rescale the model. `fedsurv.validate(...).recalibrated()` finds both arguments from patients.

        Args:
            slope: multiplies the log odds.
            intercept: is then added to them.

        Returns:
            A new model.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_whas500
            >>> X, y = load_whas500()
            >>> model = fedsurv.fit_cox({"north": (X, y["fstat"])}, ["age"]).model_
            >>> model.recalibrated(0, 0).predict_proba(X[:1]).tolist()
            [[0.5, 0.5]]
        """

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict risks.

        Args:
            X: a table of patients.

        Returns:
            A (rows, 2) array: the probability of not having the outcome, and of having it.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_whas500
            >>> X, y = load_whas500()
            >>> model = fedsurv.fit_cox({"north": (X, y["fstat"])}, ["age"]).model_
            >>> model.predict_proba(X).mean(axis=0).round(1).tolist()
            [0.6, 0.4]
        """
        risk = expit(self.decision_function(X))
        return np.column_stack([1 - risk, risk])

    def predict(self, X: Any) -> np.ndarray:
        """Classify patients.

        Args:
            X: a table of patients.

        Returns:
            1 where the outcome is more likely than not, else 0.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_whas500
            >>> X, y = load_whas500()
            >>> model = fedsurv.fit_cox({"north": (X, y["fstat"])}, ["age"]).model_
            >>> model.predict(X[:2].assign(age=[40, 95])).tolist()
            [0, 1]
        """
        return (self.decision_function(X) > 0).astype(np.int64)

    def score(self, X: Any, y: Any) -> float:
        """Accuracy.

        Args:
            X: a table of patients.
            y: their outcomes, as 0 and 1.

        Returns:
            The share of patients whom `predict` gets right.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_whas500
            >>> X, y = load_whas500()
            >>> model = fedsurv.fit_cox({"north": (X, y["fstat"])}, ["age"]).model_
            >>> round(model.score(X, y["fstat"]), 1)
            0.7
        """
        predicted = self.predict(X)
        if np.shape(y) != predicted.shape or not np.isin(y, (0, 1)).all():
            raise InputError("`y` must hold a 0 or a 1 for each row of `X`.")
        return float(np.mean(predicted == np.asarray(y)))
