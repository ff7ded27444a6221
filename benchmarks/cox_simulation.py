"""Imputation across sites, and the size of the tests: python -m benchmarks.cox_simulation [REPLICATIONS]"""

import sys
import warnings

import numpy as np
import pandas as pd

import fedsurv
from benchmarks.tables import print_table

TRUTH = -0.5
SCENARIOS = {
    "A number, at 2 sites of 5": ("number", 3, 0.0),
    "Two levels, at 2 sites of 5": ("two levels", 3, 0.0),
    "Three levels, at 2 sites of 5": ("three levels", 3, 0.0),
    "A number and age, each missing at random in 25%": ("number", 0, 0.25),
}


def simulate(rng, kind, lacking=0, missing=0.0, sites=5, patients=300):
    """Sites differ in their baseline hazard, their patients' age and how often they treat."""
    frames = {}
    for site in range(sites):
        age = rng.normal(60 + 2 * (site % 3), 10, patients)
        latent = 0.03 * (age - 60) + rng.normal(size=patients)
        codes = np.digitize(latent, [0.2] if kind == "two levels" else [-0.3, 0.8])
        effect = latent if kind == "number" else codes * (1.8 if kind == "two levels" else 1.2) - 1
        drug = 1.0 * (rng.logistic(size=patients) < 0.8 * effect + 0.2 * (site % 3 - 1))
        log_ratio = TRUTH * drug + 0.6 * effect + 0.02 * (age - 60) + 0.2 * (site % 4)
        onset, censoring = rng.weibull(1.3, patients) * np.exp(-log_ratio / 1.3), rng.uniform(0, 2, patients)
        X = pd.DataFrame({"drug": drug, "age": age})
        if site >= lacking:
            X["confounder"] = latent if kind == "number" else np.array(list("abc"))[codes]
        for name in ("age", "confounder") if missing else ():
            X[name] = X[name].mask(rng.random(patients) < missing * (0.6 + 0.8 * drug))
        frames[f"s{site}"] = X, fedsurv.outcome(100 * np.minimum(onset, censoring), onset <= censoring)
    return frames


def imputation(replications):
    rows = []
    for position, (name, (kind, lacking, missing)) in enumerate(SCENARIOS.items()):
        found = []
        for seed in range(replications):
            frames = simulate(np.random.default_rng([position, seed]), kind, lacking, missing)
            fit = fedsurv.fit_cox(frames, ["drug", "age", "confounder"], random_state=seed)
            found.append([table.loc["drug"] for table in (fit.summary_, fit.complete_cases_)])
        imputed, complete = (pd.DataFrame(list(each)) for each in zip(*found, strict=True))
        covered = (imputed.lower < np.exp(TRUTH)) & (np.exp(TRUTH) < imputed.upper)
        errors = [f"{np.sqrt(((each.coef - TRUTH) ** 2).mean()):.3f}" for each in (imputed, complete)]
        rows.append([name, f"{imputed.coef.mean() - TRUTH:+.3f}", f"{covered.mean():.1%}", *errors])
    print_table(
        f"The treatment's log hazard ratio, {replications} replications",
        ["The confounder", "Bias", "Coverage", "RMSE", "RMSE of the complete cases"],
        rows,
    )


def false_alarms(replications):
    rows = []
    for sites, patients in ((3, 500), (12, 80)):
        tests = []
        for seed in range(replications):
            rng = np.random.default_rng([sites, seed])
            frames = simulate(rng, "number", sites=sites, patients=patients)
            for X, _ in frames.values():
                X["rare"] = 1.0 * (rng.random(patients) < 0.06)
            tests.append(fedsurv.fit_cox(frames, random_state=seed).tests_.p)
        rejected = (pd.DataFrame(tests) < 0.05).mean()
        for test in ("proportional_hazards", "heterogeneity"):
            rows.append(
                [
                    f"{sites} of {patients}",
                    test,
                    *(f"{rejected[t, test]:.1%}" for t in ("drug", "age", "rare")),
                ]
            )
    print_table(
        "How often a true assumption is rejected at 5%",
        ["Sites", "Test", "Drug", "Age", "A rare factor"],
        rows,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    imputation(count)
    false_alarms(count)
