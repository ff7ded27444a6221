"""Curves by group across sites, in memory."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from federation.errors import InputError
from federation.methods.curves.analysis import ANALYSIS, fit
from federation.methods.curves.section import SUMMARY, section, summary_rows
from federation.methods.curves.settings import CurvesSettings, problems
from federation.models.characteristics import overall_column
from federation.progress import working
from federation.report.blocks import Section
from federation.report.characteristics import characteristics_sheet
from federation.report.display import Displayed
from federation.study.dictionary import Feature
from federation.study.policy import Policy
from federation.study.problems import suggestion
from fedsurv._memory import LocalStudy, SiteFrames, open_study


class Curves(Displayed):
    """What `fit_curves` returns. It shows its finding in a notebook, and `plot()` draws the curves.

    Attributes:
        test_: the log-rank test, stratified by site: "statistic", "df" and "p". None if there is none.
        summary_: a row for each group: patients, events, the median and the restricted mean, with 95% limits.
        characteristics_: a row for each group and feature, and for each level, as in characteristics.csv.
        incidence_: whether events compete, so that estimates are cumulative incidences and not survival.
        results_: everything that a round's results.json would hold, the subgroups' tests included.
    """

    def __init__(self, study: LocalStudy, settings: CurvesSettings, time_unit: str) -> None:
        sites = study.sites
        fitted = fit(sites, settings)
        self.results_, self._estimators = fitted.results, fitted.estimators
        self.incidence_ = self.results_.incidence
        everybody = self.results_.comparisons[0]
        self.test_ = everybody.test.model_dump() if everybody.test else None
        self._label = int if settings.by and not sites.study.features[settings.by].is_category else str
        summary = pd.DataFrame(summary_rows(everybody), columns=SUMMARY).set_index("group")
        self.summary_ = summary.astype(float).astype({"patients": int}).rename(self._label)
        sheet = characteristics_sheet([overall_column(sites), *self.results_.characteristics])
        self.characteristics_ = pd.DataFrame(sheet.rows, columns=sheet.header)
        self._report = study.as_results(time_unit, curves=self.results_)

    @cached_property
    def sections(self) -> Sequence[Section]:  # type: ignore[override]
        return [section(self._report)]

    def to_frame(self, times: ArrayLike | None = None, subgroup: str | None = None) -> pd.DataFrame:
        """Read the curves.

        Args:
            times: by default about a hundred, closest where the events are.
            subgroup: one of `subgroups`, in place of all patients.

        Returns:
            A row for each group and time: `group`, `time`, `estimate`, `lower`, `upper` and `at_risk`. The
            estimate and its 95% limits are NaN once fewer than `min_cell` patients remain at risk.

        Examples:
            >>> from sksurv.datasets import load_whas500
            >>> X, y = load_whas500()
            >>> sites = {"north": (X[:250], y[:250]), "south": (X[250:], y[250:])}
            >>> curves = fit_curves(sites, horizons=[30, 365], random_state=0)
            >>> curves.to_frame([30, 365])["estimate"].round(2).tolist()
            [0.89, 0.72]
        """
        if subgroup not in self._estimators:
            hint = suggestion(str(subgroup), list(filter(None, self._estimators)))
            raise InputError(f"`{subgroup}` is not among the `subgroups` that were fitted.{hint}")
        rows = []
        for name, estimator in self._estimators[subgroup].items():
            at = estimator.table.grid() if times is None else _as_times(times)
            at_risk = np.rint(estimator.table.at_risk(at)).astype(int)
            rows += [(self._label(name), *row) for row in zip(at, *estimator.at(at), at_risk, strict=True)]
        return pd.DataFrame(rows, columns=["group", "time", "estimate", "lower", "upper", "at_risk"])


def _as_times(given: ArrayLike) -> np.ndarray:
    times = pd.to_numeric(np.ravel(given), errors="coerce").astype(np.float64)
    if not (times >= 0).all():
        raise InputError("`times` must be numbers, zero or more.")
    return np.asarray(times)


@working("estimating the curves")
def fit_curves(
    sites: SiteFrames,
    by: str | None = None,
    *,
    random_state: int | None = None,
    horizons: Sequence[float] = (),
    restricted_to: float | None = None,
    characteristics: Sequence[str] = (),
    subgroups: Mapping[str, str] | None = None,
    time_unit: str = "",
    policy: Policy | None = None,
    features: Mapping[str, Feature] | None = None,
    confirmed: Mapping[str, Iterable[str]] | None = None,
) -> Curves:
    """Estimate Kaplan-Meier curves over all sites or, if events compete, Aalen-Johansen curves.

    Args:
        sites: `{name: (X, y)}`, with `y` from `fedsurv.outcome` or scikit-survival. Only the columns of `X`
            that are named here are read.
        by: the column whose levels are compared. The patients of a site that lacks it are in no group.
        random_state: stands in for the sites' secrets.
        horizons: times at which the events are counted exactly, as far as the study's size allows.
        restricted_to: where restricted means end. By default, the last horizon or round time in every group.
        characteristics: the columns to describe in `characteristics_`.
        subgroups: named conditions such as `age >= 65`, in each of which the curves are estimated again.
        time_unit: that of `y`, such as "days", with which the display can speak of years and months.
        policy: every site's disclosure policy.
        features: declares columns, in place of what is inferred from them.
        confirmed: for each site, the columns (or "time") whose scale truly differs from the other sites'.

    Returns:
        The curves, with the log-rank test, medians and restricted means. A warning says what is left out.

    Examples:
        >>> from sksurv.datasets import load_gbsg2
        >>> X, y = load_gbsg2()
        >>> sites = {"north": (X[:343], y[:343]), "south": (X[343:], y[343:])}
        >>> curves = fit_curves(sites, by="horTh", random_state=0)
        >>> curves.summary_["events"].to_dict(), round(curves.test_["p"], 3)
        ({'no': 205.0, 'yes': 94.0}, 0.003)
    """
    settings = CurvesSettings.from_keywords(by=by, restricted_to=restricted_to)
    described = [characteristics] if isinstance(characteristics, str) else list(map(str, characteristics))
    opened = open_study(
        sites,
        ANALYSIS.steps,
        random_state=random_state,
        policy=policy,
        features=features,
        horizons=horizons,
        confirmed=confirmed,
        columns={*filter(None, [settings.by]), *described, *(features or ())},
        subgroups=subgroups,
    )
    study = opened.sites.study
    found = [f"no site has the column `{name}`." for name in described if name not in study.features]
    if found := found + problems(study, settings):
        raise InputError("\n".join(f"fit_curves: {problem}" for problem in found))
    curves = Curves(opened, settings, time_unit)
    everybody = curves.results_.comparisons[0]
    if not (everybody.groups or everybody.test):
        raise InputError(" ".join(everybody.notes) + " Add patients, or merge levels.")
    for each in curves.results_.comparisons:
        for note in each.notes:
            warnings.warn(f"Subgroup {each.subgroup}: {note}" if each.subgroup else note, stacklevel=3)
    return curves
