"""The causal analysis's part of results.json. Times are in the study's unit, and intervals are 95%."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from federation.protocol.messages import Message

Estimand = Literal[
    "survival_treated",
    "survival_control",
    "incidence_treated",
    "incidence_control",
    "difference",
    "ratio",
    "risk_ratio",
    "hazard_ratio",
    "rmst_treated",
    "rmst_control",
    "rmst_difference",
    "time_lost_treated",
    "time_lost_control",
    "time_lost_difference",
]
"""`difference` is the treated curve minus the control's. With competing events the curves are incidences."""


class Series(Message):
    """One estimand by one estimator, with an entry for each of `times`."""

    estimator: str
    """"federated" and "target_only" cover the whole grid. The comparators "ivw" and "density_ratio_ivw",
    and each source's estimate for the target's patients, "source:NAME", cover the requested times."""
    estimand: Estimand
    arm: str | None = None
    """Which level is the treated one here, if there are more than two."""
    times: list[float]
    estimate: list[float]
    se: list[float]
    lower: list[float]
    upper: list[float]
    p: list[float] | None = None
    """For a contrast. It is under 0.05 exactly when the interval excludes no effect."""
    band_lower: list[float] | None = None
    """A band that holds at all of `times` at once: for the curves, their difference and their ratio."""
    band_upper: list[float] | None = None

    def row(self, point: int, columns: Sequence[str]) -> list[float | None]:
        return [values[point] if (values := getattr(self, column)) else None for column in columns]

    def at(self, time: float) -> tuple[float, float, float]:
        """The estimate and its interval."""
        point = self.times.index(time)
        return self.estimate[point], self.lower[point], self.upper[point]


class Balance(Message):
    """A difference in means, in standard deviations, before and after weighting."""

    term: str
    """A confounder, or "confounder=level"."""
    before: float
    after: float


class Arm(Message):
    patients: int | None
    effective_size: float = Field(gt=0)
    """Kish's effective sample size under the propensity weights, times the density ratio at a source."""


class Diagnostics(Message):
    """How well patients support the estimate. Counts are None, and terms absent, where they are small."""

    control: Arm
    treated: Arm
    other_arms: list[Arm] = Field(default_factory=list)
    effective_size: float = Field(gt=0)
    """Under the density ratio alone; at the target, the number of patients used."""
    without_treatment: int | None
    """Patients left out because their treatment is not recorded."""
    imputed: dict[str, int | None]
    """For each confounder with missing values, how many. These patients stay in."""
    extreme_propensity: float | None = None
    """Positivity: the share of patients who had almost no chance of one arm."""
    largest_imbalance: float | None = None
    """Between an arm and the control, after weighting."""
    arm_balance: list[Balance] = Field(default_factory=list)
    """Treated minus control; with more arms, the one that differs most."""
    target_balance: list[Balance] = Field(default_factory=list)
    """This source minus the target, without and with the density ratio."""
    ensemble: dict[str, dict[str, float]] = Field(default_factory=dict)
    """For the "event", "censoring" and "treatment" models fitted here, each learner's weight."""

    @property
    def arms(self) -> list[Arm]:
        return [self.control, self.treated, *self.other_arms]


class Contribution(Message):
    """One site's part in the federated estimate."""

    role: Literal["target", "source"]
    weight: float
    """Averaged over times and arms. The sites' weights add up to one."""
    left_out: str | None = None
    """Why a site was not used, as a clause: "it does not record `grade`". The rest is then None."""
    discrepancy_control: float | None = None
    """The source's estimate of survival minus the target's, averaged over the grid."""
    discrepancy_treated: float | None = None
    discrepancy_z: float | None = None
    """The strongest sign of disagreement with the target, in standard errors."""
    diagnostics: Diagnostics | None = None


class SubgroupEffect(Message):
    """An arm's difference from the control at the last time, inside and outside a declared subgroup."""

    subgroup: str
    arm: str
    inside: Series
    outside: Series
    p: float
    """Of the hypothesis that the two differences are equal."""


class CausalResults(Message):
    treatment: str
    treated: str
    """The level that counts as treated."""
    control: str
    other_arms: list[str] = Field(default_factory=list)
    target: str
    """A site, or "*" for all."""
    external: list[str] = Field(default_factory=list)
    """The levels that the target lacks, and takes from the other sites."""
    competing: bool = False
    confounders: list[str]
    times: list[float]
    """As requested. Each is on the grid of the federated and target-only series, which omits time zero."""
    series: list[Series]
    sites: dict[str, Contribution]
    pooled: Diagnostics | None = None
    """Of all sites together, if they add to one estimate. There is then no estimator but "federated"."""
    pooled_weights: bool = False
    """Whether those sites fitted their weights together. Otherwise each fitted its own models."""
    subgroups: list[SubgroupEffect] = Field(default_factory=list)
    notes: list[str]
    """Sentences that a reader of the estimates must see: sources left out, weak positivity, missing data."""

    @property
    def curve(self) -> str:
        """How the names of the arms' curves begin."""
        return "incidence" if self.competing else "survival"

    @property
    def diagnostics(self) -> dict[str, Diagnostics]:
        """By site. Those of a pooled estimate stand under the target's name."""
        own = {name: site.diagnostics for name, site in self.sites.items() if site.diagnostics}
        return {self.target: self.pooled} if self.pooled else own

    def find(self, estimator: str, estimand: str, arm: str | None = None) -> Series | None:
        """By default, for the level that counts as treated."""
        wanted = [(estimator, estimand, level) for level in (None, arm or self.treated)]
        return next(
            (item for item in self.series if (item.estimator, item.estimand, item.arm) in wanted), None
        )

    def get(self, estimator: str, estimand: str, arm: str | None = None) -> Series:
        found = self.find(estimator, estimand, arm)
        if found is None:
            raise KeyError(f"There is no {estimator} estimate of {estimand}.")
        return found


def e_values(risk_ratio: float, lower: float, upper: float) -> tuple[float, float]:
    """VanderWeele and Ding (2017): the least risk ratio that an unmeasured confounder would need with both
    treatment and outcome to explain the estimate away, and to bring its interval to no effect."""

    def needed(ratio: float) -> float:
        ratio = max(ratio, 1 / ratio)
        return float(ratio + (ratio * (ratio - 1)) ** 0.5)

    return needed(risk_ratio), needed(min(max(lower, 1.0), upper))


def upgrade(document: dict[str, Any]) -> None:
    """What format 1 held in these fields, its notes say too."""
    for site in document["causal"]["sites"].values():
        if found := site["diagnostics"]:
            del found["events_moved"], found["control"]["interpolated"], found["treated"]["interpolated"]
            found["largest_imbalance"] = max(
                (abs(term["after"]) for term in found["arm_balance"]), default=None
            )
