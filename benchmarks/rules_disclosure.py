"""What the rule ensemble's totals could still single out: python -m benchmarks.rules_disclosure

Each figure is worked out from the sites' rows, for the totals that an honest coordinator receives.
"""

from unittest.mock import patch

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cohorts import Federation, cohort, scatter
from benchmarks.rules_cohorts import divide, print_records, simulate, trauma
from benchmarks.rules_solvers import validate
from federation.methods.rules import training
from federation.methods.rules.candidates import Prepared, recall
from federation.methods.rules.conditions import UNUSED, Rules
from federation.methods.rules.derivatives import Fits
from federation.methods.rules.outcome import FULL
from fedsurv._memory import LocalStudy

MIN_CELL = 5


def coverage(study: LocalStudy, fit: int) -> tuple[np.ndarray, np.ndarray]:
    """(patients, rules) of 0 and 1 over all sites, and which patients the fit trains on."""
    rows, trained = [], []
    for gate in study.transport.gates.values():
        covered, folds = recall(gate.site, Fits).each[fit].terms.covered, recall(gate.site, Prepared).folds
        rows.append(np.unpackbits(covered, axis=0, count=len(folds), bitorder="little"))
        trained.append(folds != fit)
    return np.vstack(rows).astype(float), np.concatenate(trained)


def nested_by_definition(rules: Rules) -> np.ndarray:
    """[a, b]: whether the conditions of rule b imply those of rule a."""
    same = rules.features[:, None, :, None] == rules.features[None, :, None, :]
    narrower = (rules.admitted[None, :, None, :] & ~rules.admitted[:, None, :, None]) == 0
    return ((same & narrower).any(axis=3) | (rules.features == UNUSED)[:, None, :]).all(axis=2)


def singled_out(Z: np.ndarray, nested: np.ndarray | bool) -> float:
    """The share of patients in a group of 1 to 4 that lies between two rules, one inside the other."""
    sizes = Z.sum(axis=0)
    gaps = sizes[:, None] - sizes
    outer, inner = np.nonzero(nested & (sizes == Z.T @ Z) & (gaps > 0) & (gaps < MIN_CELL))
    return float((Z[:, outer] != Z[:, inner]).any(axis=1).mean())


def differences(name: str, sites: Federation) -> dict[str, object]:
    row: dict[str, object] = {"Data": name}
    with patch.object(training, "screen_twins", lambda rules, *_: np.ones(len(rules), dtype=bool)):
        unscreened = validate(sites)
    for label, (study, validated) in {"no screen": unscreened, "screen": validate(sites)}.items():
        shares = []
        for fit in (FULL, 0):
            Z, trained = coverage(study, fit)
            shares.append(singled_out(Z[trained], nested_by_definition(validated.newton.basis.rules[fit])))
        row[f"Nested by definition, {label}: full fit (one fold fit)"] = "{:.1%} ({:.1%})".format(*shares)
        row[f"Nested in the data, {label}"] = f"{singled_out(coverage(study, FULL)[0], True):.1%}"
    return row


def totals(name: str, sites: Federation) -> dict[str, object]:
    study, validated = validate(sites)
    Z, _ = coverage(study, FULL)
    # With equal curvature for everybody, an exact cell would count the patients in both rules.
    terms = 1 + len(validated.newton.basis.linear) + np.arange(Z.shape[1])
    sketched = sum(
        fits.each[FULL].terms.sketched_gram(np.append(0, terms), np.ones(len(fits.folds)), fits.sketch, 1e30)
        for fits in (recall(gate.site, Fits) for gate in study.transport.gates.values())
    )
    sizes = Z.sum(axis=0)
    guessed, both = sketched[1:, 1:] + np.outer(sizes, sizes) / len(Z), Z.T @ Z
    few = both <= 1
    basis = np.linalg.svd(Z, full_matrices=False)[0][:, : np.linalg.matrix_rank(Z)]
    return {
        "Data": name,
        "Smallest rule or complement": int(np.minimum(sizes, len(Z) - sizes).min()),
        "Error of a small curvature cell, in patients": f"{(guessed - both)[few].std():.1f}",
        "AUC, one-patient cell against empty": roc_auc_score(both[few], guessed[few]),
        "Outcomes solvable, knowing all covariates": f"{np.mean((basis**2).sum(axis=1) > 0.999):.0%}",
    }


def main() -> None:
    rng = np.random.default_rng(0)
    studies = {
        "Non-linear, 5 sites": divide(simulate("non-linear", 1000, rng), [1] * 5),
        "GBSG2, 5 sites": scatter(cohort("gbsg2"), 5, 0, rng),
        "Trauma": trauma(),
    }
    for title, measure in {
        "Patients in a group of 1 to 4 between two nested rules": differences,
        "Cells, and all the totals together": totals,
    }.items():
        print_records(title, [measure(*study) for study in studies.items()])


if __name__ == "__main__":
    main()
