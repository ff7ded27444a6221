"""Concordance in O(n log n): Harrell's and Uno's C and the AUC are one weighted count of pairs."""

import numpy as np

from federation.stats.curves import times_before_entry
from federation.stats.kernels import kernel


@kernel
def _count_pairs(
    stage: np.ndarray,
    rank: np.ndarray,
    weight: np.ndarray,
    tree: np.ndarray,
    lower: np.ndarray,
    total: np.ndarray,
) -> None:
    """For each row, the weight of the rows in earlier stages: all, and those of lower rank (ties half).

    Equal stages are adjacent, ranks start at 1, and `tree` is a zeroed Fenwick tree over them.
    """
    seen = 0.0
    added = 0
    for row in range(len(stage)):
        while stage[added] != stage[row]:
            node = rank[added]
            while node < len(tree) and weight[added] != 0:
                tree[node] += weight[added]
                node += node & -node
            seen += weight[added]
            added += 1
        below = 0.0
        for tie in range(2):
            node = rank[row] - tie
            while node > 0:
                below += tree[node]
                node -= node & -node
        lower[row] = below / 2
        total[row] = seen


def _earlier(stage: np.ndarray, rank: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lower, total = np.empty((2, len(stage)))
    _count_pairs(
        np.ascontiguousarray(stage, dtype=np.int64),
        np.ascontiguousarray(rank, dtype=np.int64),
        np.ascontiguousarray(weight, dtype=np.float64),
        np.zeros(rank.max(initial=0) + 1),
        lower,
        total,
    )
    return lower, total


def pair_counts(
    stage: np.ndarray,
    risk: np.ndarray,
    as_case: np.ndarray,
    as_control: np.ndarray,
    entered: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the weight of the concordant and of all pairs that it is in.

    Rows i and j pair when entered[j] <= stage[i] < stage[j], with weight as_case[i] * as_control[j]. The
    pair is concordant when i has the higher risk, and half so at a tie.
    """
    owner = np.arange(len(stage))
    if entered is not None:
        # A copy that leaves when the row enters, with the opposite weight, cancels its earlier pairs.
        stage, owner = np.append(stage, entered), np.tile(owner, 2)
        as_case, as_control = np.append(as_case, 0 * as_case), np.append(as_control, -1.0 * as_control)
    order = np.argsort(stage, kind="stable")
    owner = owner[order]
    concordant, pairs = _pairs_in_order(stage[order], risk[owner], as_case[order], as_control[order])
    return np.bincount(owner, concordant), np.bincount(owner, pairs)


def _pairs_in_order(
    stage: np.ndarray, risk: np.ndarray, as_case: np.ndarray, as_control: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rank = np.unique(risk, return_inverse=True)[1] + 1
    cases_below, cases = _earlier(stage, rank, as_case)
    controls_below, controls = (
        counts[::-1] for counts in _earlier(stage[::-1], rank[::-1], as_control[::-1])
    )
    concordant = as_case * controls_below + as_control * (cases - cases_below)
    return concordant, as_case * controls + as_control * cases


def time_stages(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Stages in which a patient censored at t outlives an event at t, and tied events do not pair."""
    return 2 * np.unique(time, return_inverse=True)[1] + ~event


def entry_stages(time: np.ndarray, entry: np.ndarray | None) -> np.ndarray | None:
    """The first of `time_stages` in which each row is at risk, or None if all are from the start."""
    if entry is None or not entry.any():
        return None
    return 2 * times_before_entry(np.unique(time), entry) - 1


def harrell_c(
    time: np.ndarray, event: np.ndarray, risk: np.ndarray, entry: np.ndarray | None = None
) -> float:
    """For rows in any order; NaN when no pair is comparable."""
    event = np.asarray(event, dtype=bool)
    concordant, pairs = pair_counts(
        time_stages(time, event), np.asarray(risk), event, np.ones(len(time)), entry_stages(time, entry)
    )
    return float(concordant.sum() / pairs.sum()) if pairs.any() else float("nan")
