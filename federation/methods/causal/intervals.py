"""Intervals that gain from sources which probably, but not surely, agree (Kabaila and Giri, 2009).

The target's own estimate is unbiased. Its gap from the sources, in standard errors, is z, and has the
correlation rho with its error. The interval is

    estimate - se * shift(z)  +-  1.96 * se * reach(z).

Both functions are tabulated by benchmarks/causal_intervals.py. They make it shortest when the sources agree,
on the condition that it covers 95% whatever their bias. Far out in z it is the target's own interval.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np


@cache
def _table() -> dict[str, np.ndarray]:
    text = Path(__file__).with_suffix(".json").read_text(encoding="utf-8")
    return {name: np.array(values) for name, values in json.loads(text).items()}


def shift_and_reach(z: np.ndarray, rho: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    table = _table()
    rows, columns = (
        np.array([np.interp(values, table[axis], unit) for unit in np.eye(len(table[axis]))])
        for axis, values in (("correlation", rho), ("discrepancy", np.abs(z)))
    )
    shift, reach = (np.sum(rows * (table[name] @ columns), axis=0) for name in ("shift", "reach"))
    return np.sign(z) * shift, reach
