"""The predictions that every survival model offers, in scikit-survival's conventions."""

from abc import abstractmethod
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from federation.errors import InputError
from federation.intake.outcome_arrays import unpack_outcome
from federation.models.baseline import Baseline
from federation.models.fitted import FittedModel


class SurvivalModel(FittedModel):
    """Log hazard ratios, which a subclass gives, against a `baseline`.

    Curves are step functions on `unique_times_`. Beyond the last of these, where follow-up ended, a model
    declines to predict.
    """

    baseline: Baseline
    subdistribution = False
    """Whether the one hazard is Fine and Gray's, which gives cumulative incidence and nothing else."""

    @abstractmethod
    def log_ratios(self, X: Any) -> np.ndarray:
        """The log hazard ratios against the baseline, for each cause and period.

        Args:
            X: a table of patients.

        Returns:
            A (rows, causes, periods) array. A model without periods may leave out the last axis.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> model = fedsurv.SurvivalForest(n_estimators=10).fit(X, y)
            >>> model.log_ratios(X[:3]).shape
            (3, 1, 1)
        """

    @abstractmethod
    def recalibrated(self, slope: ArrayLike, baseline: Baseline) -> Self:
        """Rescale the model. `fedsurv.validate(...).recalibrated()` finds both arguments from patients.

        Args:
            slope: multiplies the log hazard ratios, one for all causes or one for each.
            baseline: replaces the model's.

        Returns:
            A new model.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> model = fedsurv.SurvivalForest(n_estimators=10).fit(X, y)
            >>> halved = model.recalibrated(0.5, model.baseline)
            >>> round(float(halved.predict(X)[0] / model.predict(X)[0]), 3)
            0.5
        """

    @property
    def unique_times_(self) -> np.ndarray:
        """The model's time grid, ascending from zero."""
        return self.baseline.grid

    @property
    def time_unit(self) -> str:
        """The study's, such as "days". Empty if the model was fitted in Python, or saved by fedsurv 0.1."""
        return self.inputs.time_unit

    @property
    def competing(self) -> bool:
        """Whether other events compete with the one under study."""
        return self.subdistribution or self.baseline.causes > 1

    def predict(self, X: Any) -> np.ndarray:
        """Rank patients by their hazard of the event.

        Args:
            X: a table of patients.

        Returns:
            Each row's log hazard ratio, averaged over any periods by their events. Higher is worse.

        Examples:
            >>> import fedsurv, numpy as np
            >>> X = np.arange(200.0)[:, None]
            >>> y = fedsurv.outcome(200 - X[:, 0], np.ones(200))
            >>> model = fedsurv.SurvivalForest(random_state=0).fit(X, y)
            >>> bool(model.predict([[190]]) > model.predict([[10]]))
            True
        """
        log_ratios = self.log_ratios(X)
        return self.baseline.risk(log_ratios)

    def survival_at(self, X: Any, times: Any, entry: Any = None) -> np.ndarray:
        """The probability of being free of any event, competing ones included.

        Args:
            X: a table of patients.
            times: one or more times, in the study's unit.
            entry: a time up to which patients are known to be free of events, one for all or one a row.
                With age as the time scale, this is the patient's age now.

        Returns:
            A (rows, times) array.

        Examples:
            >>> import fedsurv, numpy as np
            >>> X = np.arange(200.0)[:, None]
            >>> y = fedsurv.outcome(200 - X[:, 0], np.ones(200))
            >>> model = fedsurv.SurvivalForest(random_state=0).fit(X, y)
            >>> bool(model.survival_at([[10]], [100]) > 0.8)
            True
        """
        self._needs_all_causes()
        log_ratios = self.log_ratios(X)
        return self.baseline.survival(log_ratios, self.baseline.checked(times, self.time_unit), entry)

    def incidence_at(self, X: Any, times: Any, entry: Any = None) -> np.ndarray:
        """The probability of having had the event under study, allowing for competing events.

        Args:
            X: a table of patients.
            times: one or more times, in the study's unit.
            entry: as for `survival_at`.

        Returns:
            A (rows, times) array. Where no events compete, it is one minus `survival_at`.

        Examples:
            >>> import fedsurv, numpy as np
            >>> X = np.arange(200.0)[:, None]
            >>> y = fedsurv.outcome(200 - X[:, 0], 1 + X[:, 0] % 2)
            >>> model = fedsurv.SurvivalForest(random_state=0).fit(X, y)
            >>> bool(0.4 < model.incidence_at(X, [200]).mean() < 0.6)
            True
        """
        log_ratios = self.log_ratios(X)
        return self.baseline.incidence(log_ratios, self.baseline.checked(times, self.time_unit), entry)

    def predict_cumulative_hazard_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """Each patient's cumulative hazard of the event.

        Args:
            X: a table of patients.
            return_array: give the values at `unique_times_` instead.

        Returns:
            One of scikit-survival's `StepFunction`s for each row, or a (rows, times) array.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> model = fedsurv.SurvivalForest(n_estimators=10).fit(X, y)
            >>> float(model.predict_cumulative_hazard_function(X)[0](0))
            0.0
        """
        log_ratios = self.log_ratios(X)
        values = self.baseline.cumulative_hazard(log_ratios, np.arange(len(self.unique_times_)))
        return values if return_array else self._step_functions(values)

    def predict_survival_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """Each patient's curve of `survival_at`.

        Args:
            X: a table of patients.
            return_array: give the values at `unique_times_` instead.

        Returns:
            One of scikit-survival's `StepFunction`s for each row, or a (rows, times) array.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> model = fedsurv.SurvivalForest(n_estimators=10).fit(X, y)
            >>> float(model.predict_survival_function(X)[0](0))
            1.0
        """
        values = self.survival_at(X, self.unique_times_)
        return values if return_array else self._step_functions(values)

    def score(self, X: Any, y: Any) -> float:
        """Harrell's C for the event's hazard.

        Args:
            X: a table of patients.
            y: their outcomes, from `fedsurv.outcome` or as scikit-survival has them.

        Returns:
            The share of events whose patient had a higher risk than another patient who was still at risk.

        Examples:
            >>> import fedsurv, numpy as np
            >>> X = np.arange(200.0)[:, None]
            >>> y = fedsurv.outcome(200 - X[:, 0], np.ones(200))
            >>> model = fedsurv.SurvivalForest(random_state=0).fit(X, y)
            >>> model.score(X, y) > 0.9
            True
        """
        # Imported here, so that predicting from a rule ensemble loads no numba.
        from federation.stats.concordance import harrell_c

        event, time, _, entry = unpack_outcome(y, X)
        risk = self.predict(X)
        if time is None or len(time) != len(risk):
            raise InputError(
                "`y` must be scikit-survival's structured array, with an entry for each row of `X`."
            )
        return harrell_c(time, event, risk, entry)

    def _step_functions(self, values: np.ndarray) -> np.ndarray:
        from sksurv.functions import StepFunction

        # The constructor's checks cost more than a prediction does, so they run once.
        template = StepFunction(self.unique_times_, self.unique_times_)
        functions = np.empty(len(values), dtype=object)
        for row, curve in enumerate(values):
            functions[row] = copy(template)
            functions[row].y = curve
        return functions

    def _needs_all_causes(self) -> None:
        if self.subdistribution:
            raise InputError(
                "A Fine-Gray model does not know the risk of the competing events, and so gives no survival; "
                "use `incidence_at`."
            )
