"""The federated solvers against an independent one on the pooled rows: python -m benchmarks.rules_solvers

The reference shares no numerical code with fedsurv. It reads the candidate terms as a user would, builds
the dense design with pandas, and gives the objective to SciPy's L-BFGS-B with signs split.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.cohorts import Federation, cohort, scatter
from benchmarks.rules_cohorts import divide, print_records, simulate, trauma
from federation.methods.rules.analysis import ANALYSIS, share_cutoffs
from federation.methods.rules.derivatives import average_duals
from federation.methods.rules.ensemble import Condition, Ensemble, Linear, Rule
from federation.methods.rules.fedda import dual_averaging
from federation.methods.rules.outcome import FULL, OFFSET_RIDGE
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.training import CrossValidated, cross_validate
from fedsurv._memory import LocalStudy, open_study


def validate(sites: Federation, seed: int = 0, **settings: object) -> tuple[LocalStudy, CrossValidated]:
    """A study in memory, stopped after cross-validation."""
    study, chosen = (
        open_study(sites, ANALYSIS.steps, random_state=seed),
        RulesSettings.model_validate(settings),
    )
    cutoffs, _, _ = share_cutoffs(study.sites, study.profiles, chosen)
    return study, cross_validate(study.sites, study.profiles, cutoffs, chosen)


def _meets(condition: Condition, column: pd.Series) -> pd.Series:
    if condition.levels:
        met = column.isin(condition.levels)
    elif condition.recorded:
        low = -np.inf if condition.above is None else condition.above
        met = column.between(low, np.inf if condition.at_most is None else condition.at_most, "right")
    else:
        met = column.isin([])
    return met.mask(column.isna(), condition.missing)


def design(terms: tuple[Rule | Linear, ...], X: pd.DataFrame) -> np.ndarray:
    """Rules centred and linear terms standardised, with zeros for those that the table lacks."""
    Z = np.zeros((len(X), len(terms)))
    for position, term in enumerate(terms):
        if not set(term.features) <= set(X):
            continue
        if isinstance(term, Linear):
            Z[:, position] = ((X[term.feature].clip(term.low, term.high) - term.centre) / term.scale).fillna(
                0
            )
        else:
            Z[:, position] = (
                np.all([_meets(each, X[each.feature]) for each in term.conditions], 0) - term.support
            )
    return Z


@dataclass(frozen=True)
class Pooled:
    """The penalised mean loss of all sites' rows."""

    sites: Federation
    penalty: float

    def _loss(self, designs: list[np.ndarray], beta: np.ndarray, levels: np.ndarray) -> tuple:
        """`levels` holds the intercept, and then each site's offset."""
        loss, gradient, on_levels = 0.0, np.zeros(len(beta)), np.zeros(len(levels))
        for site, (Z, (_, y)) in enumerate(zip(designs, self.sites.values(), strict=True), start=1):
            f = Z @ beta
            if y.dtype.names:
                at_risk = y["time"][y["event"], None] <= y["time"]
                totals = at_risk @ np.exp(f)
                loss += np.log(totals).sum() - f[y["event"]].sum()
                slope = np.exp(f) * ((1 / totals) @ at_risk) - y["event"]
            else:
                f += levels[0] + levels[site]
                loss += np.logaddexp(0, f).sum() - f @ y + OFFSET_RIDGE * levels[site] ** 2 / 2
                slope = expit(f) - y
                on_levels[[0, site]] += slope.sum(), slope.sum() + OFFSET_RIDGE * levels[site]
            gradient += slope @ Z
        patients = sum(map(len, designs))
        return loss / patients, gradient / patients, on_levels / patients

    def _minimise(self, terms: tuple[Rule | Linear, ...], bounds: list) -> float:
        designs = [design(terms, X) for X, _ in self.sites.values()]

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            up, down, levels = np.split(values, [len(terms), 2 * len(terms)])
            loss, gradient, on_levels = self._loss(designs, up - down, levels)
            slopes = np.concatenate([self.penalty + gradient, self.penalty - gradient, on_levels])
            return loss + self.penalty * (up.sum() + down.sum()), slopes

        start = np.array([low or 0.0 for low, _ in bounds])
        options = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 20_000, "maxfun": 40_000}
        return float(
            minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).fun
        )

    def optimum(self, validated: CrossValidated) -> float:
        """Over all the candidate terms of the full fit."""
        terms = validated.ensemble(FULL, np.ones(validated.newton.basis.size(FULL))).terms
        return self._minimise(terms, [(0, None)] * 2 * len(terms) + [(None, None)] * (1 + len(self.sites)))

    def at(self, ensemble: Ensemble) -> float:
        """The objective of a fitted ensemble, with only the sites' offsets left to choose."""
        beta = np.array([term.coefficient * getattr(term, "scale", 1) for term in ensemble.terms])
        fixed = [*np.maximum(beta, 0), *np.maximum(-beta, 0), ensemble.intercept]
        return self._minimise(
            ensemble.terms, [(value, value) for value in fixed] + [(None, None)] * len(self.sites)
        )


def compare(name: str, sites: Federation) -> dict[str, object]:
    study, validated = validate(sites)
    fit, penalty, newton = validated.fits[FULL], validated.penalty, validated.newton
    pooled, trips = Pooled(sites, penalty), [study.sites.round_trips]
    optimum = pooled.optimum(validated)
    by_newton = newton.refine(fit, penalty, 100)
    trips.append(study.sites.round_trips)
    by_fedda = dual_averaging(
        partial(study.sites.total, average_duals), fit, penalty, newton.patients, 1, 5000
    )
    trips.append(study.sites.round_trips)
    return {
        "Data": name,
        "Candidate terms": len(fit.beta) - 1,
        "Newton: gap": f"{pooled.at(validated.ensemble(FULL, by_newton.beta)) - optimum:.0e}",
        "Round trips, final fit": trips[1] - trips[0],
        "Round trips, everything": trips[1] + 1,
        "FedDA: gap": f"{pooled.at(validated.ensemble(FULL, by_fedda.beta)) - optimum:.0e}",
        "FedDA's round trips, final fit": trips[2] - trips[1],
    }


def main() -> None:
    rng = np.random.default_rng(0)
    studies = {kind: divide(simulate(kind, 1000, rng), [1] * 5) for kind in ("linear", "non-linear")}
    studies |= {"GBSG2": scatter(cohort("gbsg2"), 5, 0, rng), "trauma": trauma()}
    print_records("Objective above the pooled optimum", [compare(*study) for study in studies.items()])


if __name__ == "__main__":
    main()
