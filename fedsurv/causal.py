"""The effect of a treatment on survival, with every site's data in memory."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.methods.causal.analysis import ANALYSIS, estimate
from federation.methods.causal.results import CausalResults, e_values
from federation.methods.causal.section import effect_section
from federation.methods.causal.settings import CausalSettings, Models, problems
from federation.methods.causal.tables import whom
from federation.progress import working
from federation.report.blocks import Section
from federation.report.display import Displayed
from federation.report.results import Results
from federation.study.dictionary import Feature
from federation.study.policy import Policy
from fedsurv._memory import SiteFrames, open_study

_FIGURES = ["estimate", "se", "lower", "upper", "p"]


class Effect(Displayed):
    """What `estimate_effect` found. A notebook shows its finding, and `plot()` draws its curves.

    Attributes:
        results: what a study writes to results.json.
    """

    def __init__(self, results: CausalResults, report: Results) -> None:
        self.results, self._report = results, report

    @cached_property
    def sections(self) -> Sequence[Section]:  # type: ignore[override]
        return [effect_section(self._report)]

    def to_frame(self) -> pd.DataFrame:
        """Read the estimates at the requested times.

        Returns:
            A row for each estimator, estimand and time, with its 95% interval and p-value.

        Examples:
            >>> from sksurv.datasets import load_gbsg2
            >>> effect = estimate_effect({"north": load_gbsg2()}, "horTh", "north", [1825], models="cox")
            >>> list(effect.to_frame())
            ['estimator', 'estimand', 'time', 'estimate', 'se', 'lower', 'upper', 'p']
        """
        rows = self._rows(_FIGURES)
        return rows[rows["time"].isin(self.results.times)].reset_index(drop=True)

    def curves(self) -> pd.DataFrame:
        """Read the curves.

        Returns:
            The federated and target-only estimates on a fine grid, with simultaneous 95% bands.

        Examples:
            >>> from sksurv.datasets import load_gbsg2
            >>> effect = estimate_effect({"north": load_gbsg2()}, "horTh", "north", [1825], models="cox")
            >>> list(effect.curves())[-4:]
            ['lower', 'upper', 'band_lower', 'band_upper']
        """
        rows = self._rows([*_FIGURES[:-1], "band_lower", "band_upper"])
        return rows[rows["estimator"].isin(["federated", "target_only"])].reset_index(drop=True)

    @property
    def e_values(self) -> pd.DataFrame:
        """How strong an unmeasured confounder must be to explain away the risk ratio, and its interval."""
        rows = self.to_frame().query("estimator == 'federated' and estimand == 'risk_ratio'")
        values = [e_values(*row) for row in rows[["estimate", "lower", "upper"]].to_numpy()]
        found = rows.filter(["arm", "time"]).assign(risk_ratio=rows["estimate"]).reset_index(drop=True)
        return found.join(pd.DataFrame(values, columns=["e_value", "e_value_limit"]))

    @property
    def subgroups(self) -> pd.DataFrame:
        """The difference at the last time inside and outside each subgroup, with a test between them."""
        rows = [
            (each.subgroup, each.arm, side, *series.row(0, _FIGURES[:-1]), each.p)
            for each in self.results.subgroups
            for side, series in (("inside", each.inside), ("outside", each.outside))
        ]
        return pd.DataFrame(rows, columns=["subgroup", "arm", "side", *_FIGURES[:-1], "p_interaction"])

    @property
    def weights(self) -> pd.Series:
        """Each site's share of the federated estimate, the target's included."""
        return pd.Series(
            {name: site.weight for name, site in self.results.sites.items()}, name="weight"
        ).rename_axis("site")

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A row for each site: weight, discrepancy, effective sizes, positivity, or why it is left out.

        If the sites add to one estimate, its figures stand under the target's name.
        """
        rows = {name: site.model_dump(exclude={"diagnostics"}) for name, site in self.results.sites.items()}
        for name, found in self.results.diagnostics.items():
            rows[name] = rows.get(name, {}) | {
                "patients_control": found.control.patients,
                "patients_treated": found.treated.patients,
                "effective_size": found.effective_size,
                "effective_size_control": found.control.effective_size,
                "effective_size_treated": found.treated.effective_size,
                "extreme_propensity": found.extreme_propensity,
                "largest_imbalance": found.largest_imbalance,
                "without_treatment": found.without_treatment,
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("site")

    @property
    def balance(self) -> pd.DataFrame:
        """Standardised differences before and after weighting, between "arms" and against the "target"."""
        rows = [
            (name, comparison, item.term, item.before, item.after)
            for name, found in self.results.diagnostics.items()
            for comparison, items in (("arms", found.arm_balance), ("target", found.target_balance))
            for item in items
        ]
        return pd.DataFrame(rows, columns=["site", "comparison", "term", "before", "after"])

    @property
    def notes(self) -> list[str]:
        """Assumptions, sites left out, weak positivity, missing values and interpolated times."""
        return self.results.notes

    def _rows(self, figures: Sequence[str]) -> pd.DataFrame:
        rows = [
            (item.estimator, item.estimand, item.arm, time, *item.row(point, figures))
            for item in self.results.series
            for point, time in enumerate(item.times)
        ]
        frame = pd.DataFrame(rows, columns=["estimator", "estimand", "arm", "time", *figures])
        frame = frame.astype(dict.fromkeys(figures, float))
        return frame if self.results.other_arms else frame.drop(columns="arm")

    def __repr__(self) -> str:
        results = self.results
        shown = self.to_frame().query(
            "estimand == 'difference' and estimator in ('federated', 'target_only')"
        )
        arms = " or ".join((results.treated, *results.other_arms))
        title = (
            f"{results.curve.title()} at {whom(results)}: {results.treatment} {arms} minus {results.control}"
        )
        table = shown.drop(columns="estimand").to_string(index=False, float_format="{:.4g}".format)
        return "\n".join([title, table, *results.notes])


@working("estimating the effect")
def estimate_effect(
    sites: SiteFrames,
    treatment: str,
    target: Hashable,
    times: Sequence[float] | np.ndarray | float,
    *,
    treated: Any = None,
    control: Any = None,
    confounders: Iterable[str] | None = None,
    subgroups: Mapping[str, str] | None = None,
    models: Models = "ensemble",
    weights: Literal["shared", "per_time"] = "shared",
    time_unit: str = "",
    random_state: int | None = None,
    policy: Policy | None = None,
    features: Mapping[str, Feature] | None = None,
    confirmed: Mapping[str, Iterable[str]] | None = None,
) -> Effect:
    """Survival, or cumulative incidence if events compete, with and without a treatment.

    Args:
        sites: `{name: (X, y)}`, with `y` from `fedsurv.outcome` or scikit-survival.
        treatment: a column of `X` that is 0 or 1, or a category with up to six levels.
        target: the site whose patients the answer is about, or "*" for all sites' patients. A target that
            has no controls takes them from the other sites.
        times: when to compare the curves, in the unit of `y` and within follow-up.
        treated: the level that counts as treated, unless it is self-evident, as with 0/1 or no/yes.
        control: the level with which the others are compared, unless it is self-evident.
        confounders: the columns to adjust for; by default, the target's other columns.
        subgroups: named conditions, such as `{"older": "age >= 65"}`. The effect is compared inside and
            outside each.
        models: "cox" fits only Cox and logistic models, which is quicker than the ensemble.
        weights: "per_time" chooses the sources' weights for each time and arm, as Liu et al. do.
        time_unit: that of `y`, such as "days", with which the display can speak of years and months.
        random_state: a whole number makes the result repeatable.
        policy: what the sites are willing to release.
        features: descriptions that replace what is inferred for those columns.
        confirmed: for a site, the features or "time" whose scale truly differs from the other sites'.

    Returns:
        The estimates, with their intervals and diagnostics.

    Examples:
        >>> from sksurv.datasets import load_gbsg2
        >>> X, y = load_gbsg2()
        >>> sites = {name: (X.iloc[start::3], y[start::3]) for start, name in enumerate("abc")}
        >>> effect = estimate_effect(sites, "horTh", "*", [1825], random_state=0)
        >>> bool(effect.to_frame().query("estimand == 'hazard_ratio'")["upper"].item() < 1)
        True
    """
    if isinstance(confounders, str):
        confounders = [confounders]
    settings = CausalSettings.from_keywords(
        treatment=treatment,
        target=str(target),
        treated=treated,
        control=control,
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
        subgroups=subgroups,
        columns=None if settings.confounders is None or subgroups else [treatment, *settings.confounders],
    )
    if found := problems(study.sites.study, settings):
        raise InputError("\n".join(f"estimate_effect: {problem}" for problem in found))
    results = estimate(study.sites, study.profiles, settings)
    return Effect(results, study.as_results(time_unit, causal=results))
