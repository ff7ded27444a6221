"""A site draws its missing values by chained equations, from regressions that all sites fitted together."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from federation.errors import ProtocolError
from federation.methods.cox.design import Design, Values, Variable
from federation.methods.cox.messages import Imputation, Regression
from federation.protocol.site import Site
from federation.stats.likelihoods import BreslowLikelihood, expit

SWEEPS = 5
"""Over the incomplete features, if a site has several."""
LEAST_VARIANCE = 0.2
"""Of a patient's residual, as a share of the average patient's."""
_ROWS_FOR_INTERCEPT = 2000
_INTERCEPT_STEPS = 5


@dataclass(frozen=True)
class Predictors:
    """What a missing value is predicted from: the outcome, the strata, and the terms without its feature."""

    site: Site
    design: Design
    hazards: Mapping[str, np.ndarray]
    filled: Values
    """With the site's median in place of each missing value."""
    strata: Values
    gain: float

    def outcomes(self, feature: str) -> np.ndarray:
        """For each cause, the event and the hazard that the patient met, given the other features.

        White and Royston (2009) use a hazard that is the same for all patients, which leaves a tenth of a
        strong confounder's bias.
        """
        cohort, others = self.site.cohort, self._others(feature, self.filled)
        if self.site.study.outcome == "binary":
            return np.column_stack([cohort.event, np.zeros(len(cohort))])
        columns = []
        for event, coefficients in zip(
            (cohort.event, cohort.competing_event), self.hazards[feature], strict=False
        ):
            met = BreslowLikelihood(cohort.time, event, entry=cohort.entry).residuals(others @ coefficients)[
                1
            ]
            columns += [event, met if self.design.variables[feature].levels else np.log1p(met)]
        return np.column_stack(columns)

    def fixed(self, feature: str) -> np.ndarray:
        """The predictors that no imputation changes, with the outcomes first."""
        columns = [self.outcomes(feature)]
        for name, values in self.strata.items():
            known = self.site.study.features[name]
            stratum = Variable(feature=known, levels=known.levels)
            columns += [
                np.nan_to_num(column) / stratum.extent(from_zero=False) for column in stratum.columns(values)
            ]
        return np.column_stack(columns)

    def matrix(self, feature: str, values: Values, fixed: np.ndarray) -> np.ndarray:
        """(rows, predictors), scaled."""
        return np.hstack([self.gain * fixed, self._others(feature, values)])

    def _others(self, feature: str, values: Values) -> np.ndarray:
        columns = other_columns(self.design, feature)
        return np.asarray(
            np.nan_to_num(self.design.matrix(values)[:, columns]) * self.gain / self.design.extents[columns]
        )


def other_columns(design: Design, feature: str) -> list[int]:
    return design.columns_of([term for term, names in enumerate(design.terms) if feature not in names])


def responses(design: Design, feature: str, values: np.ndarray) -> list[np.ndarray]:
    """What each of the feature's regressions predicts, or NaN for a patient who is not in it."""
    variable = design.variables[feature]
    if not variable.levels:
        return [values / _width(design, feature)]
    reference, *codes = map(variable.feature.levels.index, variable.levels)
    return [np.where(values == code, 1.0, np.where(values == reference, 0.0, np.nan)) for code in codes]


def impute(site: Site, recorded: Values, predictors: Predictors, imputation: Imputation) -> list[Values]:
    """The completed values, once for each imputation."""
    start = predictors.filled
    design, count, rng = imputation.design, imputation.count, site.rng("imputations")
    if (
        not imputation.regressions.keys()
        == imputation.hazards.keys()
        <= design.variables.keys()
        == recorded.keys()
    ):
        raise ProtocolError(f"Site {site.name} was asked to impute features that are not in the model.")
    incomplete = [name for name in imputation.regressions if np.isnan(recorded[name]).any()]
    if not incomplete:
        return [start] * count
    lacking = np.any([np.isnan(recorded[name]) for name in incomplete], axis=0)
    # The complete rows serve only to find the site's intercepts.
    others = rng.permutation(np.flatnonzero(~lacking))[:_ROWS_FOR_INTERCEPT]
    rows = np.concatenate([np.flatnonzero(lacking), others])
    fixed = {name: predictors.fixed(name)[rows] for name in incomplete}
    drawn = {name: np.tile(values[rows], count) for name, values in start.items()}
    for name in incomplete:
        # A number that the site lacks altogether starts at the study's mean, and a category at its reference.
        if not design.variables[name].levels:
            mean = imputation.regressions[name][0].intercept.mean() * _width(design, name)
            drawn[name] = np.nan_to_num(drawn[name], nan=mean)
    for _ in range(SWEEPS if len(incomplete) > 1 else 1):
        for name in incomplete:
            known = recorded[name][rows]
            Z = predictors.matrix(name, drawn, np.tile(fixed[name], (count, 1))).reshape(count, len(rows), -1)
            new = _draw(design, name, known, Z, fixed[name], imputation.regressions[name], rng)
            drawn[name] = np.where(np.isnan(known), new, known).ravel()
    versions = [{**start, **{name: start[name].copy() for name in incomplete}} for _ in range(count)]
    for name in incomplete:
        for version, values in zip(versions, drawn[name].reshape(count, -1), strict=True):
            version[name][rows] = values
    return list(versions)


def _draw(
    design: Design,
    feature: str,
    known: np.ndarray,
    Z: np.ndarray,
    fixed: np.ndarray,
    regressions: tuple[Regression, ...],
    rng: np.random.Generator,
) -> np.ndarray:
    """(imputations, rows) values of the feature."""
    variable, observed = design.variables[feature], responses(design, feature, known)
    if [each.slopes.shape for each in regressions] != [(len(Z), Z.shape[2])] * len(observed):
        raise ProtocolError(f"The regressions that impute `{feature}` do not fit the model.")
    predicted = [
        _predict(regression, Z, response, rng, logistic=bool(variable.levels))
        for regression, response in zip(regressions, observed, strict=True)
    ]
    if not variable.levels:
        constant, *slopes = regressions[0].variance
        factor = np.maximum(constant + fixed[:, : len(slopes)] @ slopes, LEAST_VARIANCE)
        noise = np.outer(regressions[0].spread, np.sqrt(factor)) * rng.normal(size=Z.shape[:2])
        return np.asarray((predicted[0] + noise) * _width(design, feature))
    # The largest of log odds plus Gumbel noise is a draw from the multinomial model.
    odds = np.stack([np.zeros(Z.shape[:2]), *predicted])
    codes = np.array(list(map(variable.feature.levels.index, variable.levels)), dtype=float)
    return np.asarray(codes[(odds + rng.gumbel(size=odds.shape)).argmax(axis=0)])


def _predict(
    regression: Regression, Z: np.ndarray, response: np.ndarray, rng: np.random.Generator, *, logistic: bool
) -> np.ndarray:
    """With the site's own intercept, as far as its recorded values tell it, and else with the study's."""
    eta = regression.intercept[:, None] + np.einsum("mrp,mp->mr", Z - regression.centre, regression.slopes)
    known = ~np.isnan(response)
    shift = np.zeros(len(eta))
    # The study's intercept weighs as much as one unit of the site's information.
    for _ in range(_INTERCEPT_STEPS if logistic else 1):
        fitted = eta[:, known] + shift[:, None]
        fitted = expit(fitted) if logistic else fitted
        information = (fitted * (1 - fitted)).sum(axis=1) if logistic else known.sum()
        step = ((response[known] - fitted).sum(axis=1) - shift) / (information + 1)
        shift += step.clip(-1, 1) if logistic else step
    shift += regression.spread * rng.normal(size=len(eta)) * np.sqrt(information) / (information + 1)
    return np.asarray(eta + shift[:, None])


def _width(design: Design, feature: str) -> float:
    variable = design.variables[feature]
    return variable.extent(from_zero=False) * variable.per
