"""The regressions that impute missing values, fitted over all sites on the patients who lack none.

Thiesmeier, Hofer and Orsini (J Clin Epidemiol 2025) impute a confounder that some sites do not record in
this way. Every regression rests on the same patients, so no two totals differ by just a few.
"""

import numpy as np
from pydantic import NonNegativeInt

from federation.errors import ProtocolError
from federation.methods.cox.fits import Fit, maximise, parts_of
from federation.methods.cox.imputing import other_columns, outcome_columns, predictors, responses
from federation.methods.cox.likelihoods import Linear, Logistic
from federation.methods.cox.messages import Imputation, Regression, Specification
from federation.methods.cox.newton import Newton
from federation.methods.cox.sample import medians, sample_for
from federation.methods.cox.sums import newton_sums
from federation.protocol.messages import Float64s, Message
from federation.protocol.releases import Cells, ExactSum, ExactTotal, Products
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step


class RegressionTrial(Message):
    feature: str
    column: NonNegativeInt
    coefficients: Float64s
    last: bool


class RegressionTrials(Message):
    specification: Specification
    competing: bool
    trials: dict[str, RegressionTrial]


@step("cox.missing")
def missing(site: Site, request: Specification) -> ExactSum:
    """What leaves the site: its share of the number of patients, over all sites, who lack each feature."""
    sample = sample_for(site, request)
    lacking = {f"lack/{name}": np.isnan(values) for name, values in sample.recorded.items()}
    lacking["incomplete"] = ~sample.complete
    return ExactSum({name: Cells(rows - 1, (1,)) for name, rows in lacking.items()}, apart=True)


@step("cox.imputation_sums")
def imputation_sums(site: Site, request: RegressionTrials) -> ExactSum:
    """What leaves the site: its share of the totals of regressions that predict the incomplete features."""
    sample, design = sample_for(site, request.specification), request.specification.design
    outcomes = outcome_columns(site.cohort, competing=request.competing)
    parts: dict[str, Cells | Products] = {}
    for name, trial in request.trials.items():
        try:
            response = responses(design, trial.feature, sample.recorded[trial.feature])[trial.column]
            rows = sample.rows & ~np.isnan(response)
            raw = predictors(design, trial.feature, sample.recorded, outcomes, request.specification.gain)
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
            own["means"] = Products(likelihood.fitted(eta)[2][:, None] * columns)
        parts |= {f"{name}/{part}": rows for part, rows in own.items()}
    return ExactSum(parts, terms=design.size - 1 + outcomes.shape[1], among=sample.among)


def find_missing(sites: Sites, specification: Specification) -> tuple[list[str], bool]:
    """The features that some patients lack, and whether those patients together are a small cell."""
    total = sites.total(missing, specification)
    recorded = {name for name, count in parts_of("lack", total.arrays).items() if not count.item()}
    return [
        name for name in specification.design.variables if name not in recorded
    ], "incomplete" not in total


def fit_imputation(
    sites: Sites, specification: Specification, patients: int, count: int, *, competing: bool
) -> Imputation | None:
    """Draws from the regressions on so many complete `patients`, or None if the gate locks one of them."""
    design, features = specification.design, find_missing(sites, specification)[0]
    targets = [
        (name, column)
        for name in features
        for column in range(len(design.variables[name].levels or (None, None)) - 1)
    ]
    fits = {}
    for position, (name, _) in enumerate(targets):
        start = np.zeros(len(other_columns(design, name)) + 2 + 2 * competing)
        # A prior worth one patient gives every regression an estimate.
        fits[str(position)] = Fit(
            newton=Newton(start, 1 / patients, skip_constant=True), closing=True, rough=True, required=True
        )

    def ask(pending: list[str]) -> ExactTotal:
        trials = {
            name: RegressionTrial(
                feature=feature, column=column, coefficients=fit.newton.trial, last=fit.last
            )
            for (feature, column), (name, fit) in zip(targets, fits.items(), strict=True)
            if name in pending
        }
        request = RegressionTrials(specification=specification, competing=competing, trials=trials)
        return sites.total(imputation_sums, request)

    maximise(fits, ask)
    if any(fit.failure or fit.totals["means"][0] <= 0 for fit in fits.values()):
        return None
    rng = np.random.default_rng(sites.study.seed)
    regressions: dict[str, tuple[Regression, ...]] = dict.fromkeys(features, ())
    for (name, _), fit in zip(targets, fits.values(), strict=True):
        regressions[name] += (_draws(fit, count, rng, linear=not design.variables[name].levels),)
    return Imputation(design=design, competing=competing, regressions=regressions, count=count)


def _draws(fit: Fit, count: int, rng: np.random.Generator, *, linear: bool) -> Regression:
    """From the approximate posterior, so that the imputations differ by as much as is unknown."""
    newton, (weight, *sums) = fit.newton, fit.totals["means"]
    intercept, *centre = np.array(sums) / weight
    spread = np.ones(count)
    if linear:
        squares = max(-2 * newton.log_likelihood, 0)
        spread = np.sqrt(squares / rng.chisquare(max(weight - len(centre) - 1, 1), count))
    errors = np.zeros((count, len(centre)))
    root = np.linalg.cholesky(newton.covariance[np.ix_(newton.free, newton.free)])
    errors[:, newton.free] = rng.normal(size=(count, len(root))) @ root.T
    return Regression(
        centre=np.array(centre),
        slopes=newton.trial + spread[:, None] * errors,
        intercept=intercept + spread * rng.normal(size=count) / np.sqrt(weight),
        spread=spread,
    )
