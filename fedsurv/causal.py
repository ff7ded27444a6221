"""Causal survival curves for one site's patients, with every site's data in memory."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.methods.causal.analysis import ANALYSIS, estimate
from federation.methods.causal.results import CausalResults
from federation.methods.causal.settings import CausalSettings, Models, problems
from federation.study.dictionary import Feature
from federation.study.policy import Policy
from fedsurv._memory import SiteFrames, open_study

_COLUMNS = ["estimator", "estimand", "time", "estimate", "se", "lower", "upper"]


@dataclass(frozen=True, repr=False)
class Effect:
    """What `estimate_effect` found. `results` is what a study writes to results.json."""

    results: CausalResults

    def to_frame(self) -> pd.DataFrame:
        """Every estimator and estimand at the requested times, with pointwise 95% intervals."""
        rows = self._rows()
        return rows.loc[rows["time"].isin(self.results.times), _COLUMNS].reset_index(drop=True)

    def curves(self) -> pd.DataFrame:
        """The federated and target-only estimates on a fine grid, with simultaneous 95% bands."""
        rows = self._rows()
        return rows[rows["estimator"].isin(["federated", "target_only"])].reset_index(drop=True)

    @property
    def weights(self) -> pd.Series:
        """Each site's share of the federated estimate, the target's included."""
        return self.diagnostics["weight"]

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A row for each site: weight, discrepancy, effective sizes, positivity, or why it is left out."""
        rows = {}
        for name, site in self.results.sites.items():
            rows[name] = site.model_dump(exclude={"diagnostics"})
            if found := site.diagnostics:
                rows[name] |= {
                    "patients_control": found.control.patients,
                    "patients_treated": found.treated.patients,
                    "effective_size": found.effective_size,
                    "effective_size_control": found.control.effective_size,
                    "effective_size_treated": found.treated.effective_size,
                    "extreme_propensity": found.extreme_propensity,
                    "without_treatment": found.without_treatment,
                }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("site")

    @property
    def balance(self) -> pd.DataFrame:
        """Standardised differences before and after weighting, between "arms" and against the "target"."""
        rows = [
            (name, comparison, item.term, item.before, item.after)
            for name, site in self.results.sites.items()
            if (found := site.diagnostics)
            for comparison, items in (("arms", found.arm_balance), ("target", found.target_balance))
            for item in items
        ]
        return pd.DataFrame(rows, columns=["site", "comparison", "term", "before", "after"])

    @property
    def notes(self) -> list[str]:
        """Sources left out, weak positivity, missing values and interpolated times, in sentences."""
        return self.results.notes

    def _rows(self) -> pd.DataFrame:
        rows = [
            (item.estimator, item.estimand, *values)
            for item in self.results.series
            for gap in [[np.nan] * len(item.times)]
            for values in zip(
                *(item.times, item.estimate, item.se, item.lower, item.upper),
                *(item.band_lower or gap, item.band_upper or gap),
                strict=True,
            )
        ]
        return pd.DataFrame(rows, columns=[*_COLUMNS, "band_lower", "band_upper"])

    def __repr__(self) -> str:
        results = self.results
        shown = self.to_frame().query(
            "estimand == 'difference' and estimator in ('federated', 'target_only')"
        )
        title = f"Survival at {results.target}: {results.treatment} {results.treated} minus {results.control}"
        table = shown.drop(columns="estimand").to_string(index=False, float_format="{:.4g}".format)
        return "\n".join([title, table, *results.notes])


def estimate_effect(
    sites: SiteFrames,
    treatment: str,
    target: Hashable,
    times: Sequence[float] | np.ndarray | float,
    *,
    treated: Any = None,
    confounders: Iterable[str] | None = None,
    models: Models = "ensemble",
    weights: Literal["shared", "per_time"] = "shared",
    random_state: int | None = None,
    policy: Policy | None = None,
    features: Mapping[str, Feature] | None = None,
    confirmed: Mapping[str, Iterable[str]] | None = None,
) -> Effect:
    """Survival of the target's patients with and without a treatment, borrowing from sites that agree.

    sites: `{name: (X, y)}`, with scikit-survival's structured `y`.
    treatment: a column of `X` that is 0 or 1, or has two levels.
    times: when to compare the curves, in the unit of `y` and within the target's follow-up.
    treated: the level that counts as treated, unless it is self-evident, as with 0/1 or no/yes.
    confounders: the columns to adjust for; by default, the target's other columns.
    models: "cox" fits only Cox and logistic models, which is quicker than the ensemble.
    weights: "per_time" chooses the sources' weights for each time and arm, as Liu et al. do.
    confirmed: for a site, the features or "time" whose scale truly differs from the other sites'.
    """
    if isinstance(confounders, str):
        confounders = [confounders]
    settings = CausalSettings.from_keywords(
        treatment=treatment,
        target=str(target),
        treated=treated,
        confounders=None if confounders is None else tuple(confounders),
        times=np.ravel(times),
        models=models,
        weights=weights,
    )
    study = open_study(
        sites,
        ANALYSIS.steps,
        random_state=random_state,
        policy=policy,
        features=features,
        horizons=settings.times,
        confirmed=confirmed,
    )
    if found := problems(study.sites.study, settings):
        raise InputError("\n".join(f"estimate_effect: {problem}" for problem in found))
    return Effect(estimate(study.sites, study.profiles, settings))
