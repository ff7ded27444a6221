"""Tabulates the intervals of `federation/methods/causal/intervals.py`, after Kabaila and Giri (2009).

The target's error G and the discrepancy z are standard normal with correlation rho, and z has an unknown
mean delta. The interval covers if |G - shift(z)| <= reach(z). For each rho this finds the broken lines that
make it shortest when delta is zero, while it covers at every delta.
"""

import json
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from federation.stats.curves import Z_95

TABLE = Path(__file__).parents[1] / "federation/methods/causal/intervals.json"
CORRELATIONS = (0.0, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.88, 0.9, 0.92, 0.94, 0.96, 0.98, 0.99)
DISCREPANCIES = np.arange(0, 6.01, 0.5)
"""Past the last, the interval is the target's own."""
LEVEL = 0.95
LENGTH_ELSEWHERE = 0.01
"""What length costs at each unit of delta, against length at zero. Without it the solution is ragged."""

Z = np.arange(-10, 16, 0.02) + 0.01
DELTAS = np.arange(0, 9.01, 0.1)


def density(x: np.ndarray) -> np.ndarray:
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


def solve(rho: float, start: np.ndarray) -> np.ndarray:
    """The shift at the inner points, then the reach less 1.96 at all but the last."""
    hats = np.column_stack([np.interp(np.abs(Z), DISCREPANCIES, unit) for unit in np.eye(len(DISCREPANCIES))])
    odd, even = np.sign(Z)[:, None] * hats[:, 1:-1], hats[:, :-1]
    upper, lower = np.hstack([odd, even]), np.hstack([odd, -even])
    centred = Z - DELTAS[:, None]
    mass, spread = density(centred) * (Z[1] - Z[0]), np.sqrt(1 - rho**2)
    cost = np.append(np.zeros(odd.shape[1]), (mass[0] + LENGTH_ELSEWHERE * (Z[1] - Z[0])) @ even)

    def limits(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (lower @ x - Z_95 - rho * centred) / spread, (upper @ x + Z_95 - rho * centred) / spread

    def spare(x: np.ndarray) -> np.ndarray:
        low, high = limits(x)
        return 10 * ((mass * (ndtr(high) - ndtr(low))).sum(axis=1) - LEVEL)

    def slope(x: np.ndarray) -> np.ndarray:
        low, high = limits(x)
        return 10 * ((mass * density(high)) @ upper - (mass * density(low)) @ lower) / spread

    # The reach never falls below that of trusting the sources, nor below the target's own once z is large.
    least = np.where(DISCREPANCIES[:-1] < 2, Z_95 * (spread - 1), 0)
    found = minimize(
        lambda x: (cost @ x, cost),
        start,
        jac=True,
        bounds=[(0, None)] * odd.shape[1] + [(low, None) for low in least],
        constraints={"type": "ineq", "fun": spare, "jac": slope},
        method="SLSQP",
        options={"maxiter": 300, "ftol": 1e-8},
    )
    print(f"rho {rho}: width {1 + mass[0] @ even @ found.x[odd.shape[1] :] / Z_95:.3f}, {found.message}")
    return np.asarray(found.x)


def main() -> None:
    inner = len(DISCREPANCIES) - 2
    rows = [np.zeros(2 * inner + 1)]
    for rho in CORRELATIONS[1:]:
        rows.append(solve(rho, rows[-1]))
    table = {
        "correlation": CORRELATIONS,
        "discrepancy": DISCREPANCIES.tolist(),
        "shift": np.pad(np.array(rows)[:, :inner], [(0, 0), (1, 1)]).round(3).tolist(),
        "reach": (1 + np.pad(np.array(rows)[:, inner:], [(0, 0), (0, 1)]) / Z_95).round(4).tolist(),
    }
    TABLE.write_text(json.dumps(table).replace("], ", "],\n ") + "\n")


if __name__ == "__main__":
    main()
