"""Double robustness, and the default estimate where the paper's simulation does not go."""

import numpy as np

import fedsurv
from benchmarks.causal_cohorts import Frame, Hard
from benchmarks.tables import print_table
from federation.methods.causal.settings import Models

TIMES = (0.5, 1.0, 2.0)
ROWS = 200_000
"""Each size is replicated until this many patients are drawn, so that all biases are equally precise."""
REPLICATIONS = 50

WRONG = {
    "Outcome model only": Hard(curved_weights=True),
    "Treatment and censoring models only": Hard(curved_outcome=True),
    "Neither": Hard(curved_outcome=True, curved_weights=True),
}
STUDIES = {
    "Strong confounding": (Hard(confounding=2), [(Hard(confounding=2), 1000)]),
    "Crossing hazards": (Hard(crossing=True), [(Hard(crossing=True), 1000)]),
    "Curved outcome and weights": (WRONG["Neither"], [(WRONG["Neither"], 1000)]),
    "One of two sources has the effect reversed": (Hard(), [(Hard(), 1000), (Hard(effect=0.5), 1000)]),
    "Hazards cross only at the source": (Hard(), [(Hard(crossing=True), 1000)]),
    "A source of 50, with the effect reversed": (Hard(), [(Hard(effect=0.5), 50)]),
}


def curves(sites: dict[str, Frame], models: Models, seed: int) -> np.ndarray:
    """(estimators, columns, arms, times): federated then target-only; estimate, lower and upper limit."""
    effect = fedsurv.estimate_effect(sites, "drug", "target", TIMES, models=models, random_state=seed)
    table = effect.to_frame().set_index(["estimator", "estimand"]).sort_index(kind="stable")
    return np.array(
        [
            [
                [table.loc[(name, arm), column] for arm in ("survival_control", "survival_treated")]
                for column in ("estimate", "lower", "upper")
            ]
            for name in ("federated", "target_only")
        ]
    )


def bias_by_size(site: Hard, patients: int) -> str:
    estimates = [
        curves({"target": site.simulate(patients, np.random.default_rng(seed))}, "cox", seed)[1, 0]
        for seed in range(ROWS // patients)
    ]
    error = np.mean(estimates, axis=0) - site.truth(TIMES)
    return f"{np.abs(error).max():.4f}"


def study(target: Hard, sources: list[tuple[Hard, int]]) -> list[str]:
    found = []
    for seed in range(REPLICATIONS):
        rng = np.random.default_rng(seed)
        sites = {"target": target.simulate(500, rng)}
        sites |= {f"source{k}": site.simulate(size, rng) for k, (site, size) in enumerate(sources)}
        found.append(curves(sites, "ensemble", seed))
    estimate, lower, upper = np.moveaxis(found, 2, 0) - target.truth(TIMES)
    squared = (estimate**2).mean(axis=0)
    covered = 100 * ((lower <= 0) & (upper >= 0)).mean(axis=(0, 2, 3))
    bias = np.abs(estimate[:, 0].mean(axis=0)).max()
    return [
        f"{(squared[0] / squared[1]).mean():.2f}",
        f"{bias:.3f}",
        f"{covered[0]:.1f}",
        f"{covered[1]:.1f}",
    ]


def main() -> None:
    sizes = (1_000, 10_000, 100_000)
    print_table(
        "Largest bias of the target-only curves, Cox-only",
        ["Right", *(f"{size:,} patients" for size in sizes)],
        ([name, *(bias_by_size(site, size) for size in sizes)] for name, site in WRONG.items()),
    )
    print_table(
        f"The default estimate at a target of 500, {REPLICATIONS} replications",
        ["Study", "MSE ratio", "Largest bias", "Coverage", "Target-only coverage"],
        ([name, *study(*design)] for name, design in STUDIES.items()),
    )


if __name__ == "__main__":
    main()
