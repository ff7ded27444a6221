"""The coordinator's side of fits that run together, sharing each round trip."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from federation.methods.cox.messages import Cause, Specification, Trial
from federation.methods.cox.newton import Newton, NoEstimate
from federation.methods.cox.results import Estimates
from federation.protocol.releases import ExactTotal


@dataclass(kw_only=True)
class Fit:
    newton: Newton
    cause: Cause = "event"
    closing: bool = False
    """Whether its last step needs further sums."""
    rough: bool = False
    """Whether the estimate has so much simulation error that it need not be exact."""
    required: bool = False
    """Whether the other fits are pointless without this one."""
    totals: dict[str, np.ndarray] = field(default_factory=dict)
    """The latest, by part."""
    failure: NoEstimate | ExactTotal | None = None
    """Why there is no estimate: the likelihood has no maximum, or this total was locked."""
    done: bool = False
    variance_factor: float = 1.0
    """Above one if the sums were blurred."""

    @property
    def last(self) -> bool:
        """Whether to ask for the closing sums with the next step."""
        return self.closing and (self.newton.nearly or self.newton.converged)

    def update(self, totals: dict[str, np.ndarray], variance_factor: float) -> None:
        closed, self.totals, self.variance_factor = self.last or not self.closing, totals, variance_factor
        try:
            self.newton.update(
                totals["likelihood"].item(),
                totals["score"],
                totals.get("information"),
                rough=self.rough or variance_factor > 1,
            )
        except NoEstimate as failure:
            self.failure = failure
        self.done = self.failure is not None or (self.newton.converged and closed)


def parts_of(name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        key.removeprefix(f"{name}/"): array for key, array in arrays.items() if key.startswith(f"{name}/")
    }


def maximise(fits: Mapping[str, Fit], ask: Callable[[list[str]], ExactTotal]) -> None:
    """Step until each fit is done. `ask` gives the totals for the fits that it is named."""
    while pending := [name for name, fit in fits.items() if not fit.done]:
        if any(fit.required and fit.failure for fit in fits.values()):
            return
        total = ask(pending)
        if total.arrays:
            for name in pending:
                fits[name].update(parts_of(name, total.arrays), total.variance_factor)
            continue
        # One lock shuts the whole sum, so the fits behind it end, and the others ask again.
        if total.too_few:
            locked = [name for name in pending if fits[name].cause == "competing"]
        else:
            locked = [name for name in pending if any(map(np.any, parts_of(name, total.small).values()))]
        for name in locked or pending:
            fits[name].failure, fits[name].done = total, True


@dataclass(kw_only=True)
class TermsFit(Fit):
    """Of some of a specification's terms."""

    specification: Specification
    terms: tuple[int, ...]
    checks: bool = False

    def __post_init__(self) -> None:
        self.rough = self.specification.imputations(self.terms) > 1
        self.closing = self.checks or self.rough or self.specification.robust

    def trial(self) -> Trial:
        return Trial(
            terms=self.terms,
            cause=self.cause,
            coefficients=self.newton.trial,
            information=self.newton.needs,
            last=self.last,
            checks=self.last and self.checks,
        )

    def estimates(self) -> Estimates:
        """Imputations are joined by Rubin's rules. Each one's estimate is a Newton step from the mean."""
        design, newton = self.specification.design, self.newton
        inverse = newton.covariance
        covariance = inverse @ self.totals["residuals"] @ inverse if "residuals" in self.totals else inverse
        covariance = covariance * self.variance_factor
        df = np.full(len(inverse), np.inf)
        if "scores" in self.totals:
            steps = self.totals["scores"].reshape(-1, len(inverse)) @ inverse
            between = (1 + 1 / len(steps)) * np.atleast_2d(np.cov(steps.T))
            covariance = covariance + between
            df = (len(steps) - 1) * (np.diag(covariance) / np.maximum(np.diag(between), 1e-100)) ** 2
        columns = np.array(design.columns_of(self.terms))[newton.free]
        scale = self.specification.scale[columns]
        return Estimates.of(
            [design.labels[column] for column in columns],
            newton.trial[newton.free] * scale,
            covariance[np.ix_(newton.free, newton.free)] * np.outer(scale, scale),
            df[newton.free],
        )
