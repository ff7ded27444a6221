"""The regressions that impute missing values, fitted over all sites on the patients who lack none.

Thiesmeier, Hofer and Orsini (J Clin Epidemiol 2025) impute a confounder that some sites do not record in
this way. Every regression rests on the same patients, so no two totals differ by just a few.
"""

import numpy as np
from pydantic import NonNegativeInt

from federation.errors import ProtocolError
from federation.methods.cox.fits import Fit, maximise, parts_of
from federation.methods.cox.imputing import other_columns, responses
from federation.methods.cox.likelihoods import Linear, Logistic
from federation.methods.cox.messages import Imputation, Regression, Specification
from federation.methods.cox.newton import Newton, reduced
from federation.methods.cox.run import ADJUSTED, COMPETING, Run
from federation.methods.cox.sample import medians, sample_for
from federation.methods.cox.sums import count_of, newton_sums
from federation.protocol.messages import Float64s, Message
from federation.protocol.releases import Cells, ExactSum, ExactTotal, Products
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step
from federation.study.dictionary import Study


class RegressionTrial(Message):
    feature: str
    column: NonNegativeInt
    coefficients: Float64s
    last: bool


class RegressionTrials(Message):
    specification: Specification
    hazards: dict[str, Float64s]
    trials: dict[str, RegressionTrial]


@step("cox.missing")
def missing(site: Site, request: Specification) -> ExactSum:
    """What leaves the site: its share of the number of patients, over all sites, who lack each feature."""
    sample = sample_for(site, request)
    lacking = {f"lack/{name}": np.isnan(values) for name, values in sample.recorded.items()}
    lacking["incomplete"] = ~sample.complete
    return ExactSum({name: count_of(rows) for name, rows in lacking.items()}, apart=True)


@step("cox.imputation_sums")
def imputation_sums(site: Site, request: RegressionTrials) -> ExactSum:
    """What leaves the site: its share of the totals of regressions that predict the incomplete features."""
    sample, design = sample_for(site, request.specification), request.specification.design
    predictors = sample.predictors(design, request.hazards)
    parts: dict[str, Cells | Products] = {}
    for name, trial in request.trials.items():
        try:
            response = responses(design, trial.feature, sample.recorded[trial.feature])[trial.column]
            rows = sample.rows & ~np.isnan(response)
            fixed = predictors.fixed(trial.feature)
            raw = predictors.matrix(trial.feature, sample.recorded, fixed)
            Z = (raw - medians(raw, rows)) * rows[:, None]
            eta = Z @ trial.coefficients
        except (LookupError, ValueError):
            raise ProtocolError(
                f"Site {site.name} was sent a regression that does not fit the model."
            ) from None
        likelihood = (Logistic if design.variables[trial.feature].levels else Linear)(response, rows)
        own = dict(newton_sums(Z[None], [likelihood.contributions(Z, eta)]))
        if trial.last:
            columns = np.column_stack([np.ones(len(Z)), likelihood.intercept(eta) + eta, raw])
            _, residual, weight = likelihood.fitted(eta)
            own["means"] = Products(weight[:, None] * columns)
            if isinstance(likelihood, Linear):
                outcomes = np.column_stack(
                    [rows, fixed[:, : 2 * len(request.hazards[trial.feature])] * rows[:, None]]
                )
                own["variance"] = Products(outcomes, np.column_stack([outcomes, residual**2]))
        parts |= {f"{name}/{part}": rows for part, rows in own.items()}
    terms = max(
        (_size(site.study, request.specification, each) for each in request.hazards.values()), default=0
    )
    return ExactSum(parts, terms=terms, among=sample.among, features=list(design.variables))


def find_missing(sites: Sites, specification: Specification) -> tuple[list[str], int]:
    """The features that some patients lack, and how many such patients there are, or zero if just a few."""
    total = sites.total(missing, specification)
    recorded = {name for name, count in parts_of("lack", total.arrays).items() if not count.item()}
    lacking = [name for name in specification.design.variables if name not in recorded]
    return lacking, round(total["incomplete"].item()) if "incomplete" in total else 0


def fit_imputation(sites: Sites, complete: Run, features: list[str], count: int) -> Imputation | None:
    """Draws from the regressions on the patients of a finished run, or None if the gate locks one of them."""
    specification, design = complete.specification, complete.specification.design
    hazards = {name: _without(complete, name) for name in features}
    targets = [
        (name, column)
        for name in features
        for column in range(len(design.variables[name].levels or (None, None)) - 1)
    ]
    fits = {}
    for position, (name, _) in enumerate(targets):
        start = np.zeros(_size(sites.study, specification, hazards[name]))
        # A prior worth one patient gives every regression an estimate.
        fits[str(position)] = Fit(
            newton=Newton(start, 1 / complete.counts.patients, skip_constant=True),
            closing=True,
            rough=True,
            required=True,
        )

    def ask(pending: list[str]) -> ExactTotal:
        trials = {
            name: RegressionTrial(
                feature=feature, column=column, coefficients=fit.newton.trial, last=fit.last
            )
            for (feature, column), (name, fit) in zip(targets, fits.items(), strict=True)
            if name in pending
        }
        request = RegressionTrials(specification=specification, hazards=hazards, trials=trials)
        return sites.total(imputation_sums, request)

    maximise(fits, ask)
    if any(fit.failure or fit.totals["means"][0] <= 0 for fit in fits.values()):
        return None
    rng = np.random.default_rng(sites.study.seed)
    regressions: dict[str, tuple[Regression, ...]] = dict.fromkeys(features, ())
    for (name, _), fit in zip(targets, fits.values(), strict=True):
        regressions[name] += (_draws(fit, count, rng, linear=not design.variables[name].levels),)
    return Imputation(design=design, hazards=hazards, regressions=regressions, count=count)


def _without(complete: Run, feature: str) -> np.ndarray:
    """(causes, columns): the other features' coefficients, or zeros for a model that has no estimate.

    A level's log odds are linear in the hazard that the whole model gives the reference level. A number's
    mean is nearly so in the logarithm of one plus the hazard from the model that lacks it.
    """
    is_category = complete.specification.design.variables[feature].levels
    columns = other_columns(complete.specification.design, feature)
    competing = complete.estimates(COMPETING) or complete.specification.model == "fine_gray"
    coefficients = np.zeros((1 + bool(competing), len(columns)))
    for cause, name in enumerate((ADJUSTED, COMPETING)):
        if complete.estimates(name):
            newton = complete.fits[name].newton
            whole = newton.trial[columns]
            coefficients[cause] = whole if is_category else reduced(newton.trial, newton.information, columns)
    return coefficients


def _size(study: Study, specification: Specification, hazards: np.ndarray) -> int:
    """The number of a regression's predictors."""
    strata = sum(len(study.features[name].levels or (None, None)) - 1 for name in specification.strata)
    return int(2 * len(hazards) + strata + hazards.shape[-1])


def _draws(fit: Fit, count: int, rng: np.random.Generator, *, linear: bool) -> Regression:
    """From the approximate posterior, so that the imputations differ by as much as is unknown."""
    newton, (weight, *means) = fit.newton, fit.totals["means"]
    intercept, *centre = np.array(means) / weight
    spread, variance = np.ones(count), np.ones(1)
    if linear:
        squares = max(-2 * newton.log_likelihood, 0)
        spread = np.sqrt(squares / rng.chisquare(max(weight - len(centre) - 1, 1), count))
        sums = fit.totals["variance"]
        variance = np.linalg.lstsq(sums[:, :-1], sums[:, -1])[0] * weight / max(sums[0, -1], 1e-12)
    errors = np.zeros((count, len(centre)))
    root = np.linalg.cholesky(newton.covariance[np.ix_(newton.free, newton.free)])
    errors[:, newton.free] = rng.normal(size=(count, len(root))) @ root.T
    return Regression(
        centre=np.array(centre),
        slopes=newton.trial + spread[:, None] * errors,
        intercept=intercept + spread * rng.normal(size=count) / np.sqrt(weight),
        spread=spread,
        variance=variance,
    )
