"""A site draws its missing values by chained equations, from regressions that all sites fitted together."""

import numpy as np

from federation.errors import ProtocolError
from federation.intake.cohort import Cohort
from federation.methods.cox.design import Design, Values
from federation.methods.cox.messages import Imputation, Regression
from federation.protocol.site import Site
from federation.stats.curves import nelson_aalen
from federation.stats.likelihoods import expit

SWEEPS = 5
"""Over the incomplete features, if a site has several."""
_ROWS_FOR_INTERCEPT = 2000
_INTERCEPT_STEPS = 5


def outcome_columns(cohort: Cohort, *, competing: bool) -> np.ndarray:
    """The event and the cumulative hazard that each patient met, for each cause (White and Royston 2009)."""
    if not cohort.time.any():
        return np.column_stack([cohort.event, np.zeros(len(cohort))])
    columns = []
    for event in (cohort.event, cohort.competing_event)[: 1 + competing]:
        hazard = nelson_aalen(cohort.time, event, entry=cohort.entry)
        columns += [event, hazard.at(cohort.time) - hazard.at(cohort.entry) * (cohort.entry > 0)]
    return np.column_stack(columns)


def other_columns(design: Design, feature: str) -> list[int]:
    return design.columns_of([term for term, names in enumerate(design.terms) if feature not in names])


def predictors(design: Design, feature: str, values: Values, outcomes: np.ndarray, gain: float) -> np.ndarray:
    """(rows, predictors), scaled: the terms that do not involve the feature, and then the outcome."""
    columns = other_columns(design, feature)
    return gain * np.hstack(
        [np.nan_to_num(design.matrix(values)[:, columns]) / design.extents[columns], outcomes]
    )


def responses(design: Design, feature: str, values: np.ndarray) -> list[np.ndarray]:
    """What each of the feature's regressions predicts, or NaN for a patient who is not in it."""
    variable = design.variables[feature]
    if not variable.levels:
        return [values / _width(design, feature)]
    reference, *codes = map(variable.feature.levels.index, variable.levels)
    return [np.where(values == code, 1.0, np.where(values == reference, 0.0, np.nan)) for code in codes]


def impute(site: Site, recorded: Values, start: Values, imputation: Imputation, gain: float) -> list[Values]:
    """The completed values, once for each imputation. `start` has a first guess where the site has one."""
    design, count, rng = imputation.design, imputation.count, site.rng("imputations")
    if not imputation.regressions.keys() <= design.variables.keys() == recorded.keys():
        raise ProtocolError(f"Site {site.name} was asked to impute features that are not in the model.")
    incomplete = [name for name in imputation.regressions if np.isnan(recorded[name]).any()]
    if not incomplete:
        return [start] * count
    lacking = np.any([np.isnan(recorded[name]) for name in incomplete], axis=0)
    # The complete rows serve only to find the site's intercepts.
    others = rng.permutation(np.flatnonzero(~lacking))[:_ROWS_FOR_INTERCEPT]
    rows = np.concatenate([np.flatnonzero(lacking), others])
    outcomes = np.tile(outcome_columns(site.cohort, competing=imputation.competing)[rows], (count, 1))
    drawn = {name: np.tile(values[rows], count) for name, values in start.items()}
    for name in incomplete:
        # A number that the site lacks altogether starts at the study's mean, and a category at its reference.
        if not design.variables[name].levels:
            mean = imputation.regressions[name][0].intercept.mean() * _width(design, name)
            drawn[name] = np.nan_to_num(drawn[name], nan=mean)
    for _ in range(SWEEPS if len(incomplete) > 1 else 1):
        for name in incomplete:
            known = recorded[name][rows]
            Z = predictors(design, name, drawn, outcomes, gain).reshape(count, len(rows), -1)
            new = _draw(design, name, known, Z, imputation.regressions[name], rng)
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
        noise = regressions[0].spread[:, None] * rng.normal(size=Z.shape[:2])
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
