"""Men against women on flchain, beside an independent implementation that reads every row."""

import fedsurv
from benchmarks.causal_cohorts import flchain
from benchmarks.tables import print_table

DAYS = (30, 75, 120, 165, 210, 3675)
REFERENCE = {
    "survival_treated": (
        (0.9935, 0.9885, 0.9885, 0.9845, 0.9845, 0.8581),
        (0.0026, 0.0034, 0.0034, 0.0040, 0.0040, 0.0112),
    ),
    "survival_control": (
        (0.9983, 0.9956, 0.9940, 0.9919, 0.9919, 0.8797),
        (0.0010, 0.0017, 0.0020, 0.0024, 0.0024, 0.0081),
    ),
}
"""Target-only estimates and their standard errors, on a daily grid with Cox models, over five splits."""


def main() -> None:
    effect = fedsurv.estimate_effect(flchain(), "male", "target", DAYS, random_state=0)
    table = effect.to_frame().set_index(["estimator", "estimand", "time"])
    rows = []
    for sex, (estimand, (references, errors)) in zip(("Men", "Women"), REFERENCE.items(), strict=True):
        for day, reference, error in zip(DAYS, references, errors, strict=True):
            alone, federated = (table.loc[name, estimand, day] for name in ("target_only", "federated"))
            cells = [f"{found['estimate']:.4f} ({found['se']:.4f})" for found in (alone, federated)]
            gap = max(abs(found["estimate"] - reference) for found in (alone, federated)) / error
            rows.append([sex, day, f"{reference:.4f} ({error:.4f})", *cells, f"{gap:.2f}"])
    print_table(
        "Survival (SE)", ["", "Day", "Reference", "Target only", "Federated", "Larger gap, SEs"], rows
    )
    print_table("Weights", ["Site", "Weight"], effect.weights.round(2).items())
    print(*effect.notes, sep="\n")


if __name__ == "__main__":
    main()
