"""What rounding costs the overall survival curve: `python -m benchmarks.describe_rounding`."""

import numpy as np

from federation.intake.cohort import Cohort
from federation.intake.inputs import Inputs
from federation.methods.describe.curves import survival_curve
from federation.methods.describe.steps import summarise
from federation.protocol.messages import Nothing
from federation.protocol.site import Site
from federation.stats.curves import kaplan_meier
from federation.study.dictionary import Study
from federation.study.policy import Policy

REPLICATIONS = 200
DESIGNS = ((3, 200), (2, 2000), (18, 15), (18, 30), (100, 25))
MEDIAN = 1000.0
"""Times to the event are exponential, and follow-up is uniform from half to two and a half medians."""


def replicate(sites: int, patients: int, rng: np.random.Generator) -> tuple[float, float, bool]:
    """At the median: the errors of the federated and the pooled curve, and whether the band covers."""
    study = Study(name="rounding", sites=("a",), features={})
    until_event = rng.exponential(MEDIAN / np.log(2), (sites, patients))
    time = np.minimum(until_event, rng.uniform(MEDIAN / 2, 2.5 * MEDIAN, (sites, patients)))
    event, tables = time == until_event, []
    for rows in zip(event, time, strict=True):
        site = Site(
            "a", study, Cohort.build({}, {}, *rows), Inputs(site="a", features={}), Policy(), rng.bytes(32)
        )
        if table := summarise.run(site, Nothing()).message.life_table:
            tables.append((align.run(site, Nothing()).message.profile, table))
    curve = survival_curve(tables)
    estimate, lower, upper = (
        np.interp(MEDIAN, curve.times, values) for values in (curve.survival, curve.lower, curve.upper)
    )
    pooled = kaplan_meier(time.ravel(), event.ravel()).at(MEDIAN)
    return float(estimate - 0.5), float(pooled - 0.5), bool(lower <= 0.5 <= upper)


def main() -> None:
    rng = np.random.default_rng(0)
    print("|Sites|Patients each|Bias|RMSE|RMSE of pooled Kaplan-Meier|Coverage|\n|--:|--:|--:|--:|--:|--:|")
    for sites, patients in DESIGNS:
        errors, pooled, covered = np.array([replicate(sites, patients, rng) for _ in range(REPLICATIONS)]).T
        rmse, pooled_rmse = np.sqrt(np.mean(np.square([errors, pooled]), axis=1))
        print(
            f"|{sites}|{patients:,}|{errors.mean():+.3f}|{rmse:.3f}|{pooled_rmse:.3f}|{covered.mean():.0%}|"
        )


if __name__ == "__main__":
    main()
