"""The causal analysis's part of results.json. Times are in the study's unit, and intervals are 95%."""

from typing import Literal

from pydantic import Field

from federation.protocol.messages import Message

Estimand = Literal[
    "survival_treated",
    "survival_control",
    "difference",
    "ratio",
    "rmst_treated",
    "rmst_control",
    "rmst_difference",
]
"""`difference` and `ratio` compare survival, treated against control, so higher favours the treatment."""


class Series(Message):
    """One estimand by one estimator, with an entry for each of `times`."""

    estimator: str
    """"federated" and "target_only" cover the whole grid. The comparators "ivw" and "density_ratio_ivw",
    and each source's target-anchored estimate "source:NAME", cover the requested times."""
    estimand: Estimand
    times: list[float]
    estimate: list[float]
    se: list[float]
    lower: list[float]
    upper: list[float]
    band_lower: list[float] | None = None
    """A band that holds at all of `times` at once: for the two curves, their difference and their ratio."""
    band_upper: list[float] | None = None


class Balance(Message):
    """A difference in means, in the target's standard deviations, before and after weighting."""

    term: str
    """A confounder, or "confounder=level"."""
    before: float
    after: float


class Arm(Message):
    patients: int | None
    effective_size: float = Field(gt=0)
    """Kish's effective sample size under the propensity weights, times the density ratio at a source."""
    interpolated: list[float]
    """Requested times with too few events on either side to be released exactly."""


class Diagnostics(Message):
    """How well one site supports the estimate. Counts are None, and terms absent, where they are small."""

    control: Arm
    treated: Arm
    effective_size: float = Field(gt=0)
    """Under the density ratio alone; at the target, the number of patients used."""
    without_treatment: int | None
    """Patients left out because their treatment is not recorded."""
    imputed: dict[str, int | None]
    """For each confounder with missing values, how many. These patients stay in."""
    extreme_propensity: float | None
    """Positivity: the share of patients who had almost no chance of one arm."""
    arm_balance: list[Balance]
    """Treated minus control."""
    target_balance: list[Balance]
    """This source minus the target, without and with the density ratio. Empty at the target."""
    ensemble: dict[str, dict[str, float]]
    """For the "event", "censoring" and "treatment" models fitted here, each learner's weight."""
    events_moved: bool
    """Whether a few events may count on the other side of a time, to agree with an earlier round."""


class Contribution(Message):
    """One site's part in the federated estimate."""

    role: Literal["target", "source"]
    weight: float
    """Averaged over times and arms. The sites' weights add up to one."""
    left_out: str | None = None
    """Why a source was not used, as a clause: "it does not record `grade`". The rest is then None."""
    discrepancy_control: float | None = None
    """The source's estimate of survival minus the target's, averaged over the grid."""
    discrepancy_treated: float | None = None
    discrepancy_z: float | None = None
    """The strongest sign of disagreement with the target, in standard errors."""
    diagnostics: Diagnostics | None = None


class CausalResults(Message):
    treatment: str
    treated: str
    """The level that counts as treated."""
    control: str
    target: str
    confounders: list[str]
    times: list[float]
    """As requested. Each is on the grid of the federated and target-only series, which omits time zero."""
    series: list[Series]
    sites: dict[str, Contribution]
    notes: list[str]
    """Sentences that a reader of the estimates must see: sources left out, weak positivity, missing data."""

    def get(self, estimator: str, estimand: Estimand) -> Series:
        return next(item for item in self.series if (item.estimator, item.estimand) == (estimator, estimand))
