"""Metrics with each patient's influence on them, from which paired intervals follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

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

    @property
    def se(self) -> float:
        return float(np.linalg.norm(self.influence))


def ratio_score(numerators: np.ndarray, denominators: np.ndarray, degree: int = 1) -> Score | None:
    """A ratio of sums over patients or, with `degree` 2, over pairs that each member reports."""
    total = denominators.sum()
    if total <= 0:
        return None
    value = numerators.sum() / total
    return Score(float(value), degree * (numerators - value * denominators) / total)


def concordance_score(
    stage: np.ndarray,
    risk: np.ndarray,
    as_case: np.ndarray,
    as_control: np.ndarray,
    folds: np.ndarray,
    entered: np.ndarray | None = None,
) -> Score | None:
    """Pairs patients within a fold only.

    Two folds' models differ by an offset that runs against their held-out outcomes. Pairing across folds
    would push a weak local model below 0.5, and flatter federation.
    """
    concordant, pairs = np.zeros((2, len(stage)))
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        concordant[rows], pairs[rows] = pair_counts(
            stage[rows],
            risk[rows],
            as_case[rows],
            as_control[rows],
            None if entered is None else entered[rows],
        )
    return ratio_score(concordant, pairs, degree=2) if np.count_nonzero(pairs) >= MIN_PAIRED else None


def side_by_side(scores: Mapping[Candidate, Score | None]) -> Comparison:
    """Each candidate's figure and standard error, for a measure of which more is not better."""
    found = {name: score for name, score in scores.items() if score is not None}
    return Comparison(
        **{name: score.value for name, score in found.items()},
        se={name: score.se for name, score in found.items()},
    )


def compare(scores: Mapping[Candidate, Score | None], cases: int, folds: int) -> Comparison:
    """The interval is Student's on `cases`, the rarer outcome, which is what limits a small site.

    Each fold's patients train the models that score the others, so the folds' errors are correlated. Nadeau
    and Bengio's (2003) correction allows for that; without it, noise is too often taken for a gain.
    """
    from scipy.special import stdtrit

    local, federated = scores.get("local"), scores.get("federated")
    figures: dict[str, Any] = {}
    if local and federated:
        difference = federated.value - local.value
        overlap = folds / (folds - 1) if folds > 1 else 0
        se = float(np.linalg.norm(federated.influence - local.influence) * np.sqrt(1 + overlap))
        margin = float(stdtrit(max(cases - 1, 1), 0.975)) * se
        figures = {"difference": difference, "difference_se": se}
        figures |= {"lower": difference - margin, "upper": difference + margin}
    elif scores and not any(scores.values()):
        figures = {"note": "too few patients to compare"}
    else:
        missing = [name for name, score in (("local", local), ("federated", federated)) if not score]
        figures = {"note": f"not estimable for the {' or '.join(missing)} model"}
    return side_by_side(scores).model_copy(update=figures)
