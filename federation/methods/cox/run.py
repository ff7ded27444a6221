"""All the fits of one specification: its patients are counted, and the fits then share each round trip."""

import math

import numpy as np

from federation.methods.cox.explain import constant, explain
from federation.methods.cox.fits import TermsFit, maximise, parts_of
from federation.methods.cox.messages import Cause, Specification, Trials
from federation.methods.cox.newton import Newton
from federation.methods.cox.results import Counts, Estimates, Subset
from federation.methods.cox.sums import sums
from federation.protocol.releases import ExactTotal
from federation.protocol.sites import Sites

ADJUSTED, COMPETING = "adjusted", "competing"
PATIENTS_PER_FIGURE = 50
"""With fewer for each figure of the information matrix, a fit takes more round trips to spare matrices."""


class Run:
    """Making one takes the adjusted model's first step, and drops the levels that none of its patients has.

    Args:
        sites: all of the round's.
        specification: in a subgroup, any term but the first is dropped if it does not vary there.
        compared: the sites whose heterogeneity is tested, or None for no checks of the model at all.
    """

    opening: ExactTotal

    def __init__(
        self, sites: Sites, specification: Specification, compared: tuple[str, ...] | None = None
    ) -> None:
        self.sites, self.specification, self._compared = sites, specification, compared
        self.fits: dict[str, TermsFit] = {}
        self._problem = ""
        while True:
            design = self.specification.design
            empty = [name for name, span in zip(design.names, design.spans, strict=True) if not span]
            if empty and not (specification.subgroup and design.spans[0]):
                self._problem = constant(empty[0])
                return
            adjusted = self._add(ADJUSTED, required=True, checks=compared is not None)
            self.opening = self._ask([ADJUSTED], counts=True)
            if not self.opening.arrays:
                adjusted.failure, adjusted.done = self.opening, True
                return
            if (kept := design.keeping(self._levels())).variables == design.variables:
                adjusted.update(parts_of(ADJUSTED, self.opening.arrays), self.opening.variance_factor)
                return
            self.specification = self.specification.but(design=kept)

    @property
    def opened(self) -> bool:
        """Whether the gate let the first totals be read."""
        return not self._problem and bool(self.opening.arrays)

    @property
    def counts(self) -> Counts:
        variables = self.specification.design.variables
        return Counts(
            patients=round(self.opening["patients"].item()),
            events=round(self.opening["events"].item()),
            levels={
                f"{name}={level}": round(count)
                for name, counts in self._levels().items()
                for level, count in zip(variables[name].feature.levels, counts, strict=True)
            },
            approximate=self.opening.blurred,
        )

    def add_unadjusted(self) -> None:
        """At zero, a term's own score and information are part of the adjusted model's."""
        design, first = self.specification.design, parts_of(ADJUSTED, self.opening.arrays)
        for term, (features, span) in enumerate(zip(design.terms, design.spans, strict=True)):
            if len(features) == 1 and len(design.terms) > 1:
                fit, information = self._add(str(term), terms=(term,)), first["information"]
                if information.ndim == 2 or len(span) == 1:
                    block = (
                        information[np.ix_(span, span)] if information.ndim == 2 else information[span, None]
                    )
                    part = {"score": first["score"][span], "information": block}
                    fit.update(first | part, self.opening.variance_factor)

    def add_competing(self) -> None:
        self._add(COMPETING, cause="competing")

    def finish(self) -> None:
        if not self._problem:
            maximise(self.fits, self._ask)

    def problem(self, name: str = ADJUSTED) -> str:
        """Why this fit has no estimate, if it has failed."""
        if self._problem or self.fits[name].failure is None:
            return self._problem
        return explain(name, self.fits[name], self.sites.members.min_cell)

    def estimates(self, name: str = ADJUSTED) -> Estimates | None:
        return None if name not in self.fits or self.problem(name) else self.fits[name].estimates()

    def unadjusted(self) -> dict[str, Estimates]:
        names = self.specification.design.names
        found = {
            name: self.estimates(str(term) if len(names) > 1 else ADJUSTED) for term, name in enumerate(names)
        }
        return {name: estimates for name, estimates in found.items() if estimates}

    def subset(self) -> Subset:
        counts = self.counts if self.opened else None
        return Subset(counts=counts, estimates=self.estimates(), problem=self.problem())

    def _add(
        self,
        name: str,
        *,
        terms: tuple[int, ...] | None = None,
        cause: Cause = "event",
        required: bool = False,
        checks: bool = False,
    ) -> TermsFit:
        design = self.specification.design
        terms = terms or tuple(term for term, span in enumerate(design.spans) if span)
        start = np.zeros(len(design.columns_of(terms)))
        sparing = (
            len(start) > 2 and PATIENTS_PER_FIGURE * math.comb(len(start) + 1, 2) > self.sites.size.patients
        )
        self.fits[name] = TermsFit(
            newton=Newton(start, skip_constant=self.specification.subgroup is not None, sparing=sparing),
            specification=self.specification,
            terms=terms,
            cause=cause,
            required=required,
            checks=checks,
        )
        return self.fits[name]

    def _ask(self, names: list[str], *, counts: bool = False) -> ExactTotal:
        trials = {name: self.fits[name].trial() for name in names}
        request = Trials(
            specification=self.specification, trials=trials, counts=counts, compared=self._compared or ()
        )
        return self.sites.total(sums, request)

    def _levels(self) -> dict[str, np.ndarray]:
        variables = self.specification.design.variables
        return {name: self.opening[f"levels of {name}"][:, 0] for name in variables if variables[name].levels}
