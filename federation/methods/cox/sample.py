"""A site's patients as one model sees them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from federation.errors import ProtocolError
from federation.intake.subgroups import membership
from federation.methods.cox.design import Design, Values
from federation.methods.cox.imputing import Predictors, impute
from federation.methods.cox.likelihoods import Logistic
from federation.methods.cox.messages import Cause, Specification
from federation.protocol.releases import Products
from federation.protocol.site import Site
from federation.stats.efron import EfronLikelihood

_ROWS_FOR_MEDIAN = 1000


@dataclass(eq=False)
class Sample:
    site: Site
    specification: Specification
    sides: dict[tuple[tuple[int, ...], Cause], dict[str, Products]] = field(default_factory=dict)
    _likelihoods: dict[Cause, EfronLikelihood | Logistic] = field(default_factory=dict)
    _columns: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict)

    @cached_property
    def recorded(self) -> Values:
        return {name: self._column(name) for name in self.specification.design.variables}

    @cached_property
    def complete(self) -> np.ndarray:
        return np.asarray(~np.any([np.isnan(values) for values in self.recorded.values()], axis=0))

    @cached_property
    def among(self) -> tuple[str, np.ndarray] | None:
        """The patients in the fit, unless that is everybody, as the gate wants to know them."""
        conditions = {}
        if self.specification.missing == "left out":
            conditions[f"with {', '.join(sorted(self.recorded))} recorded"] = self.complete
        if self.specification.subgroup:
            name, side = self.specification.subgroup
            meets = membership(self.site.study, self.site.cohort, name)
            condition = self.site.study.subgroups[name]
            sides = {"inside": meets == 1, "outside": meets == 0, "outside or unknown": meets != 1}
            conditions[condition if side == "inside" else f"{side}: {condition}"] = sides[side]
        return (
            (", ".join(conditions), np.logical_and.reduce(list(conditions.values()))) if conditions else None
        )

    @cached_property
    def rows(self) -> np.ndarray:
        return np.ones(len(self.site.cohort), dtype=bool) if self.among is None else self.among[1]

    @cached_property
    def versions(self) -> list[Values]:
        """The features' values, once for each imputation."""
        missing = self.specification.missing
        if missing == "left out":
            return [self.recorded]
        if missing == "filled":
            return [self.filled]
        return impute(self.site, self.recorded, self.predictors(missing.design, missing.hazards), missing)

    @cached_property
    def filled(self) -> Values:
        return {name: _filled(values) for name, values in self.recorded.items()}

    def predictors(self, design: Design, hazards: dict[str, np.ndarray]) -> Predictors:
        strata = {name: self._column(name) for name in self.specification.strata}
        return Predictors(self.site, design, hazards, self.filled, strata, self.specification.gain)

    @cached_property
    def Z(self) -> np.ndarray:
        """(imputations, patients, columns): scaled, centred at the site, and zero outside `rows`."""
        design, scale = self.specification.design, self.specification.scale
        Z = np.empty((len(self.versions), len(self.rows), design.size))
        median = None
        for version, values in enumerate(self.versions):
            matrix = design.matrix(values)
            median = medians(matrix, self.rows) if median is None else median
            np.multiply(matrix - median, scale, out=Z[version])
        Z[:, ~self.rows] = 0
        Z[np.isnan(Z)] = 0
        return Z

    def columns(self, terms: tuple[int, ...]) -> np.ndarray:
        """The part of `Z` for these terms, with one version if none of them is imputed."""
        if terms not in self._columns:
            columns = self.specification.design.columns_of(terms)
            Z = self.Z[: self.specification.imputations(terms)]
            self._columns[terms] = Z if columns == list(range(Z.shape[2])) else Z.take(columns, axis=2)
        return self._columns[terms]

    def events(self, cause: Cause) -> np.ndarray:
        cohort = self.site.cohort
        return np.asarray((cohort.event if cause == "event" else cohort.competing_event) & self.rows)

    def likelihood(self, cause: Cause) -> EfronLikelihood | Logistic:
        if cause not in self._likelihoods:
            self._likelihoods[cause] = self.likelihood_among(self.rows, cause)
        return self._likelihoods[cause]

    def likelihood_among(self, rows: np.ndarray, cause: Cause) -> EfronLikelihood | Logistic:
        cohort, model, strata = self.site.cohort, self.specification.model, None
        if model == "logistic":
            return Logistic(cohort.event, rows)
        if self.specification.strata:
            # Patients who lack a value form a stratum of their own.
            values = np.column_stack([self._column(name) for name in self.specification.strata])
            strata = np.unique(np.nan_to_num(values, nan=np.inf), axis=0, return_inverse=True)[1].ravel()
        competing = cohort.competing_event if model == "fine_gray" else None
        return EfronLikelihood(
            cohort.time, self.events(cause), rows=rows, entry=cohort.entry, strata=strata, competing=competing
        )

    def _column(self, name: str) -> np.ndarray:
        cohort = self.site.cohort
        return cohort.column(name) if name in cohort.features else np.full(len(cohort), np.nan)


class _Latest:
    """Holds the sample that was last asked about. Any request rebuilds it, so a checkpoint leaves it out."""

    sample: Sample | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Latest, ()


def sample_for(site: Site, specification: Specification) -> Sample:
    """The same object for as long as the requests are about the same model."""
    latest: _Latest = site.memory.setdefault("cox", _Latest())
    if latest.sample is None or latest.sample.specification.digest != specification.digest:
        study, variables = site.study, specification.design.variables
        if (
            any(study.features.get(name) != variable.feature for name, variable in variables.items())
            or (specification.model == "logistic") != (study.outcome == "binary")
            or not study.features.keys() >= set(specification.strata)
            or (specification.subgroup and specification.subgroup[0] not in study.subgroups)
        ):
            raise ProtocolError(f"Site {site.name} was asked for a model that does not fit the study.")
        latest.sample = Sample(site, specification)
    return latest.sample


def medians(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A middling value that each column takes.

    Centred on it, a rare level's column is zero for most patients, so the gate sees how few have that level.
    """
    chosen = np.flatnonzero(rows)
    ordered = np.sort(matrix[chosen[:: 1 + len(chosen) // _ROWS_FOR_MEDIAN]], axis=0)
    if not len(ordered):
        return np.zeros(matrix.shape[1])
    return np.asarray(ordered[(~np.isnan(ordered)).sum(axis=0) // 2, np.arange(matrix.shape[1])])


def _filled(values: np.ndarray) -> np.ndarray:
    missing = np.isnan(values)
    if missing.all() or not missing.any():
        return values
    return np.where(missing, medians(values[:, None], ~missing), values)
