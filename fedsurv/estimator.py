"""The forest on one table, as a scikit-learn estimator."""

import warnings
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from federation.errors import InputError
from federation.intake.caller_tables import as_frame, has_column_names, in_order_of
from federation.intake.frames import infer_features, refuse_copies_of_time
from federation.intake.inputs import Inputs
from federation.intake.outcome_arrays import Outcome, unpack_outcome
from federation.methods.forest.calibration import by_cause, fit_slopes
from federation.methods.forest.members import Member
from federation.methods.forest.model import ForestModel
from federation.models.baseline import Baseline
from federation.models.survival import SurvivalModel
from federation.models.trees.growing import grow_forest
from federation.models.trees.settings import Growth
from federation.progress import working
from federation.stats.cause_specific import CauseSpecific
from federation.stats.concordance import harrell_c
from federation.study.policy import Policy

if TYPE_CHECKING:
    import matplotlib.figure

_SITE = "local"


class SurvivalForest(SurvivalModel, BaseEstimator):
    """A random survival forest with log-rank splits, and a hazard ratio in each leaf.

    `X` is a DataFrame, whose columns are matched by name and may hold categories and missing values, or a
    numeric array. `y` is scikit-survival's structured array or, with competing events or delayed entry, from
    `fedsurv.outcome`. Results do not depend on `n_jobs`, or on the order of rows or of a DataFrame's columns.

    Args:
        n_estimators: the number of trees.
        min_samples_leaf: the fewest distinct rows in a leaf.
        max_features: the features tried at a split: "sqrt", "log2", a number, a share, or None for all.
        max_depth: the most splits from a root to a leaf.
        max_samples: each row's chance of being drawn for a tree, without replacement; at most 0.9.
        periods: times at which hazard ratios may change, for hazards that are not proportional.
        oob_score: whether to compute `oob_score_`.
        n_jobs: threads for fitting and predicting; -1 uses every core.
        random_state: seeds the draws of rows and features.

    Attributes:
        model_: the fitted `ForestModel`.
        oob_prediction_: each row's log hazard ratio from the trees that did not draw it; NaN if all did.
        oob_score_: Harrell's C of those predictions.

    Examples:
        >>> from sksurv.datasets import load_gbsg2
        >>> forest = SurvivalForest(oob_score=True, random_state=0).fit(*load_gbsg2())
        >>> round(forest.oob_score_, 1)
        0.7
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        min_samples_leaf: int = 5,
        max_features: str | int | float | None = "sqrt",
        max_depth: int | None = None,
        max_samples: float = 0.632,
        periods: Sequence[float] = (),
        oob_score: bool = False,
        n_jobs: int | None = 1,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_depth = max_depth
        self.max_samples = max_samples
        self.periods = periods
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state

    @working("fitting the forest")
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees.

        Args:
            X: a table of patients.
            y: their outcomes.
            sample_weight: counts patients, so two equals a duplicated row, and zero an absent one.

        Returns:
            This estimator.

        Examples:
            >>> from sksurv.datasets import load_gbsg2
            >>> SurvivalForest(n_estimators=10).fit(*load_gbsg2()).n_features_in_
            8
        """
        growth = Growth.from_keywords(**{name: getattr(self, name) for name in Growth.model_fields})
        table = as_frame(X, _SITE)
        (event, time, competing_event, entry), weight = _outcome(
            in_order_of(X, y), in_order_of(X, sample_weight, "sample_weight"), len(table)
        )
        assert time is not None
        features = dict(sorted(infer_features({_SITE: table}).items()))
        if not features:
            raise InputError("`X` has no column with a value; give at least one feature.")
        inputs = Inputs(site=_SITE, features=features)
        min_cell = min(growth.min_samples_leaf, Policy().min_cell)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        matrix = inputs.matrix(table)
        refuse_copies_of_time(_SITE, list(features), matrix, time)
        grown = grow_forest(
            matrix,
            features,
            time,
            event,
            rng,
            growth,
            weight=weight,
            min_cell=min_cell,
            competing_event=competing_event,
            entry=entry,
            threads=effective_n_jobs(self.n_jobs),
        )

        records, causes = grown.records, 1 + grown.records.competing
        scores = np.nan_to_num(grown.out_of_bag[records.rows])
        outputs = CauseSpecific(records, causes, growth.periods, records.weight)
        (slope,) = fit_slopes(outputs, scores.T[None], np.ones(1))
        log_ratios = by_cause(slope * scores, causes)
        baseline = Baseline.fit(
            records, log_ratios, training=records.weight, periods=growth.periods, min_cell=min_cell
        )
        member = Member(sites={_SITE: len(grown.trees)}, trees=grown.trees, weight=slope)
        self.model_ = ForestModel(inputs, [member], baseline)

        self._columns = table.columns
        self.n_features_in_ = table.shape[1]
        self._by_name = has_column_names(X)
        self.oob_prediction_ = baseline.risk(by_cause(slope * grown.out_of_bag, causes))
        if self.oob_score:
            scored = ~np.isnan(self.oob_prediction_)
            entered = None if entry is None else entry[scored]
            self.oob_score_ = harrell_c(time[scored], event[scored], self.oob_prediction_[scored], entered)
        return self

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self._by_name:
            raise AttributeError("A forest that was fitted on an array has no feature names.")
        return np.asarray(self._columns, dtype=object)

    @property
    def inputs(self) -> Inputs:  # type: ignore[override]
        check_is_fitted(self)
        return self.model_.inputs

    @property
    def baseline(self) -> Baseline:  # type: ignore[override]
        check_is_fitted(self)
        return self.model_.baseline

    @property
    def importance_(self) -> pd.Series:
        """Each feature's share of the variance in the trees' log hazard ratios, in descending order."""
        check_is_fitted(self)
        return self.model_.importance_

    def plot(self, X: Any = None, entry: Any = None) -> "matplotlib.figure.Figure":
        """Draw the features' importance or, given patients, their curves.

        Args:
            X: a table of patients.
            entry: as for `survival_at`.

        Returns:
            A matplotlib figure, which a notebook shows and `savefig` writes.

        Examples:
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> SurvivalForest(n_estimators=10).fit(X, y).plot(X[:3]).savefig("curves.pdf")
        """
        check_is_fitted(self)
        return self.model_.plot(None if X is None else self._named(X), entry)

    def save(self, path: str | Path) -> None:
        check_is_fitted(self)
        self.model_.save(path)

    def recalibrated(self, slope: ArrayLike, baseline: Baseline) -> Self:
        other = copy(self)
        other.model_ = self.model_.recalibrated(slope, baseline)
        return other

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def log_ratios(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.log_ratios(self._named(X), effective_n_jobs(self.n_jobs))

    def _named(self, X: Any) -> Any:
        if not (self._by_name and has_column_names(X)):
            X = as_frame(X, _SITE)
            if X.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {X.shape[1]} features, but SurvivalForest is expecting {self.n_features_in_}."
                )
            if self._by_name:
                warnings.warn("`X` has no column names, so it is read in the fitted order.", stacklevel=4)
            X = X.set_axis(self._columns, axis=1)
        return X


def _outcome(y: Any, sample_weight: Any, rows: int) -> tuple[Outcome, np.ndarray]:
    """The outcome and the weights, checked."""
    event, time, *_ = outcome = unpack_outcome(y)
    if time is None or len(time) != rows:
        raise InputError("`y` must be scikit-survival's structured array, with an entry for each row of `X`.")
    weight = np.ones(rows) if sample_weight is None else np.asarray(sample_weight, dtype=np.float64)
    if weight.shape != (rows,) or not ((weight >= 0) & (weight < 1e12)).all():
        raise InputError("`sample_weight` must hold a finite number, zero or more, for each row of `X`.")
    if not (event & (weight > 0)).any():
        raise InputError("`y` holds no event with a positive weight, so there is nothing to learn from.")
    # Weights that average below one are shares, not counts, and would be swamped by the leaves' shrinkage.
    return outcome, weight / min(1.0, weight[weight > 0].mean())
