"""Cox, Fine-Gray and logistic regression across sites, with every site's data in memory."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from federation.errors import InputError
from federation.intake.caller_tables import as_frame
from federation.methods.cox.analysis import ANALYSIS
from federation.methods.cox.assessment import Evaluation, evaluation
from federation.methods.cox.estimation import estimate
from federation.methods.cox.model import FILE_NAME, CoxModel, LogisticModel, as_model
from federation.methods.cox.prediction import SharedModel, consortium_model, share_model
from federation.methods.cox.results import CoxAtSite, CoxOverall, Estimates, Ratio
from federation.methods.cox.section import ratios_section
from federation.methods.cox.settings import CoxSettings, problems
from federation.progress import working
from federation.report.blocks import Section
from federation.report.display import Displayed
from federation.study.dictionary import Feature
from federation.study.policy import Policy
from fedsurv._memory import LocalStudy, SiteFrames, open_study


class CoxFit(Displayed):
    """What `fit_cox` found. `fit["north"]` is that site's model, with the site's own baseline.

    Every table of ratios has the columns coef, se, hr, lower, upper and p, with 95% intervals. For a binary
    outcome `hr` holds odds ratios. Unadjusted ratios, tests and predictions are worked out on first use.
    A notebook shows its finding, and `plot()` draws its ratios.
    """

    def __init__(self, study: LocalStudy, settings: CoxSettings) -> None:
        self._study, self._settings = study, settings
        self._found, self._run = estimate(study.sites, study.profiles, settings, brief=True)

    @cached_property
    def results_(self) -> CoxOverall:
        """What a study writes to results.json."""
        return estimate(self._study.sites, self._study.profiles, self._settings)[0]

    @cached_property
    def sections(self) -> Sequence[Section]:  # type: ignore[override]
        return [ratios_section(self._study.as_results(cox=self.results_))]

    @property
    def notes_(self) -> list[str]:
        """Whatever could not be done as asked, in sentences."""
        return list(self._found.notes)

    @property
    def summary_(self) -> pd.DataFrame:
        """The adjusted ratios: a row for each number, and for each level of a category but its reference."""
        return _ratios(self._found.adjusted)

    @property
    def unadjusted_(self) -> pd.DataFrame:
        """The ratios from each term's model of its own, on the same patients."""
        return _ratios(*self.results_.unadjusted.values())

    @property
    def complete_cases_(self) -> pd.DataFrame | None:
        """The adjusted ratios of the patients who lack no value, if values were imputed."""
        subset = self._found.complete_cases
        return _ratios(subset.estimates) if subset and subset.estimates else None

    @property
    def competing_(self) -> pd.DataFrame | None:
        """The cause-specific ratios of the competing events, if there are enough of them."""
        return _ratios(self._found.competing) if self._found.competing else None

    @property
    def covariance_(self) -> pd.DataFrame:
        """Of the adjusted coefficients."""
        adjusted = self._found.adjusted
        return pd.DataFrame(adjusted.covariance, index=list(adjusted.ratios), columns=list(adjusted.ratios))

    @property
    def tests_(self) -> pd.DataFrame:
        """By term and test, the chi-squared statistic, df and p."""
        rows = {
            (term, name): dict(test)
            for term, tests in self.results_.tests.items()
            for name, test in tests
            if test
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["term", "test"])

    @property
    def subgroups_(self) -> pd.DataFrame:
        """The first term's adjusted ratios inside and outside each subgroup, with `p_difference`."""
        labels = self._found.design.labels[: len(self._found.design.spans[0])]
        rows = {
            (name, side, label): dict(subset.estimates.ratios[label])
            | {"p_difference": subgroup.difference.p if subgroup.difference else float("nan")}
            for name, subgroup in self._found.subgroups.items()
            for side, subset in (("inside", subgroup.inside), ("outside", subgroup.outside))
            for label in labels
            if subset.estimates
        }
        index = pd.MultiIndex.from_tuples(list(rows), names=["subgroup", "side", "term"])
        return pd.DataFrame(list(rows.values()), index, [*Ratio.model_fields, "p_difference"])

    @cached_property
    def model_(self) -> CoxModel | LogisticModel:
        """The consortium's model, with the baseline of all sites' patients together."""
        return as_model(consortium_model(self._shared, self._study.in_unit()))

    @cached_property
    def accuracy_(self) -> dict[Any, CoxAtSite]:
        """By site, the accuracy of cross-validated predictions, local against federated."""
        found = self._study.sites.ask(evaluation, Evaluation(shared=self._shared))
        return {self._study.keys[name]: accuracy for name, accuracy in found.items()}

    def __getitem__(self, site: Hashable) -> CoxModel | LogisticModel:
        return self._models[site]

    def __repr__(self) -> str:
        counts = self._found.counts
        table = self.summary_.to_string(float_format="{:.4g}".format)
        return "\n".join(
            [f"{counts.patients:,} patients, {counts.events:,} events", table, *self._found.notes]
        )

    @cached_property
    def _shared(self) -> SharedModel:
        return share_model(self._study.sites, self._run)

    @cached_property
    def _models(self) -> dict[Any, CoxModel | LogisticModel]:
        self._study.sites.ask(evaluation, Evaluation(shared=self._shared, judged=False))
        return self._study.models(FILE_NAME)


@working("fitting the regression")
def fit_cox(
    sites: SiteFrames,
    terms: Sequence[str] | str | None = None,
    model: Literal["cox", "fine_gray"] = "cox",
    robust: bool = False,
    random_state: int | None = None,
    *,
    subgroups: Mapping[str, str] | None = None,
    policy: Policy | None = None,
    features: Mapping[str, Feature] | None = None,
    confirmed: Mapping[str, Iterable[str]] | None = None,
    horizons: Sequence[float] = (),
    **settings: Any,
) -> CoxFit:
    """Fit one regression to all sites' patients, with a baseline hazard for each site.

    The estimates are those of R's `coxph(... + strata(site))` on the pooled rows. Missing values are imputed,
    and so is a column that some sites lack.

    Args:
        sites: `{name: (X, y)}`, with `y` from `fedsurv.outcome`, or 0 and 1 for logistic regression.
        terms: columns of `X`, and interactions written "a:b". By default, every column.
        model: "cox" is the cause-specific model if events compete, and "fine_gray" that of their incidence.
        robust: use the sandwich variance, as "fine_gray" always does.
        random_state: stands in for the sites' secrets, and so fixes the imputations.
        subgroups: named conditions such as `age >= 65`, in each of which the model is fitted again.
        policy: every site's disclosure policy.
        features: declares columns, in place of what is inferred from them.
        confirmed: for each site, the columns (or "time") whose scale truly differs from the other sites'.
        horizons: the times at which `accuracy_` judges predicted risks.
        settings: as under `analyses: {cox: ...}` in a study file: `reference`, `splines`, `per`, `strata` and
            `imputations`.

    Returns:
        The tables of ratios and tests, and the models that predict.

    Raises:
        FedsurvError: if a term separates the outcomes, is collinear with others or has too few events.

    Examples:
        >>> from sksurv.datasets import load_gbsg2
        >>> X, y = load_gbsg2()
        >>> sites = {"north": (X[::2], y[::2]), "south": (X[1::2], y[1::2])}
        >>> fit_cox(sites, ["horTh", "pnodes"], random_state=0).summary_["hr"].round(2).to_dict()
        {'horTh=yes': 0.7, 'pnodes': 1.06}
    """
    chosen = CoxSettings.from_keywords(terms=terms, model=model, robust=robust, **settings)
    study = open_study(
        sites,
        ANALYSIS.steps,
        random_state=random_state,
        policy=policy,
        features=features,
        horizons=horizons,
        confirmed=confirmed,
        columns=chosen.terms and {*chosen.named(), *(features or ())},
        subgroups=subgroups,
    )
    headers = {str(column) for name, (X, _) in sites.items() for column in as_frame(X, str(name)).columns}
    if found := problems(study.sites.study, chosen, headers):
        raise InputError("\n".join(f"fit_cox: {problem}" for problem in found))
    fit = CoxFit(study, chosen)
    for note in fit.notes_:
        warnings.warn(note, stacklevel=3)
    return fit


def _ratios(*fits: Estimates) -> pd.DataFrame:
    rows = {label: dict(ratio) for fit in fits for label, ratio in fit.ratios.items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=list(Ratio.model_fields)).rename_axis("term")
