"""The predictions that every survival model offers, in scikit-survival's conventions."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any

import numpy as np

from federation.errors import InputError
from federation.intake.outcome_arrays import split_outcome


class SurvivalModel(ABC):
    """A subclass gives `unique_times_`, `predict` and `cumulative_hazard`.

    Curves are step functions on `unique_times_`. Beyond the last of these, where follow-up ended, a model
    declines to predict.
    """

    @property
    @abstractmethod
    def unique_times_(self) -> np.ndarray:
        """The model's time grid, ascending from zero."""

    @abstractmethod
    def predict(self, X: Any) -> np.ndarray:
        """Each row's log hazard ratio; higher is worse."""

    @abstractmethod
    def cumulative_hazard(self, X: Any, points: np.ndarray) -> np.ndarray:
        """A new (rows, points) array: the cumulative hazard at those positions of `unique_times_`."""

    def survival_at(self, X: Any, times: Any) -> np.ndarray:
        """(rows, times): the probability of being free of the event after each time."""
        times, grid = np.atleast_1d(np.asarray(times, dtype=np.float64)), self.unique_times_
        if not ((times >= 0) & (times <= grid[-1])).all():
            raise InputError(
                f"This model's follow-up runs from 0 to {grid[-1]:g}; ask for times in that range."
            )
        return _survival(self.cumulative_hazard(X, np.searchsorted(grid, times, side="right") - 1))

    def predict_cumulative_hazard_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """A `StepFunction` per row or, with `return_array`, the values at `unique_times_`."""
        values = self.cumulative_hazard(X, np.arange(len(self.unique_times_)))
        return values if return_array else self._step_functions(values)

    def predict_survival_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """A `StepFunction` per row or, with `return_array`, the values at `unique_times_`."""
        values = _survival(self.predict_cumulative_hazard_function(X, return_array=True))
        return values if return_array else self._step_functions(values)

    def score(self, X: Any, y: Any) -> float:
        """Harrell's C."""
        # Imported here, so that predicting from a rule ensemble loads no numba.
        from federation.stats.concordance import harrell_c

        event, time = split_outcome(y, X)
        risk = self.predict(X)
        if time is None or len(time) != len(risk):
            raise InputError(
                "`y` must be scikit-survival's structured array, with an entry for each row of `X`."
            )
        return harrell_c(time, event, risk)

    def _step_functions(self, values: np.ndarray) -> np.ndarray:
        from sksurv.functions import StepFunction

        # The constructor's checks cost more than a prediction does, so they run once.
        template = StepFunction(self.unique_times_, self.unique_times_)
        functions = np.empty(len(values), dtype=object)
        for row, curve in enumerate(values):
            functions[row] = copy(template)
            functions[row].y = curve
        return functions


def _survival(cumulative_hazard: np.ndarray) -> np.ndarray:
    return np.exp(np.negative(cumulative_hazard, out=cumulative_hazard), out=cumulative_hazard)
