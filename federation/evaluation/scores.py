"""Metrics with each patient's influence on them, from which paired intervals follow."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from federation.evaluation.results import Candidate, Comparison
from federation.stats.concordance import pair_counts

MIN_PAIRED = 20
"""Fewer patients, spread over the folds, form so few pairs that C is often exactly 0 or 1."""


@dataclass(frozen=True)
class Score:
    value: float
    influence: np.ndarray
    """Per patient, scaled so that the squares sum to the variance. It never leaves the site."""


def ratio_score(numerators: np.ndarray, denominators: np.ndarray, degree: int = 1) -> Score | None:
    """A ratio of sums over patients or, with `degree` 2, over pairs that each member reports."""
    total = denominators.sum()
    if total <= 0:
        return None
    value = numerators.sum() / total
    return Score(float(value), degree * (numerators - value * denominators) / total)


def mean_score(values: np.ndarray) -> Score | None:
    return ratio_score(values, np.ones(len(values)))


def concordance_score(
    stage: np.ndarray, risk: np.ndarray, as_case: np.ndarray, as_control: np.ndarray, folds: np.ndarray
) -> Score | None:
    """Pairs patients within a fold only.

    Two folds' models differ by an offset that runs against their held-out outcomes. Pairing across folds
    would push a weak local model below 0.5, and flatter federation.
    """
    concordant, pairs = np.zeros((2, len(stage)))
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        concordant[rows], pairs[rows] = pair_counts(stage[rows], risk[rows], as_case[rows], as_control[rows])
    return ratio_score(concordant, pairs, degree=2) if np.count_nonzero(pairs) >= MIN_PAIRED else None


def compare(scores: Mapping[Candidate, Score | None], cases: int, digits: int = 4) -> Comparison:
    """The interval is Student's on `cases`, the rarer outcome, which is what limits a small site."""
    from scipy.special import stdtrit

    found = {name: score for name, score in scores.items() if score is not None}
    figures: dict[str, float] = {name: score.value for name, score in found.items()}
    if "local" in found and "federated" in found:
        difference = found["federated"].value - found["local"].value
        se = float(np.linalg.norm(found["federated"].influence - found["local"].influence))
        margin = float(stdtrit(max(cases - 1, 1), 0.975)) * se
        figures |= {
            "difference": difference,
            "difference_se": se,
            "lower": difference - margin,
            "upper": difference + margin,
        }
    missing = [name for name in ("local", "federated") if name not in found]
    note = f"not estimable for the {' or '.join(missing)} model" if missing else ""
    return Comparison(
        **{name: round(figure, digits) for name, figure in figures.items()},
        se={name: round(float(np.linalg.norm(score.influence)), digits) for name, score in found.items()},
        note="too few patients to compare" if scores and not found else note,
    )
