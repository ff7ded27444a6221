"""Curves, contrasts and restricted means with their intervals, from an estimate over cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from federation.methods.causal.grid import Grid
from federation.methods.causal.messages import Moments
from federation.methods.causal.results import Estimand, Series
from federation.stats.curves import Z_95

LEVEL = 0.95
BAND_DRAWS = 2000
EDGE = 1e-9


@dataclass(frozen=True)
class _Quantity:
    name: Estimand
    estimate: np.ndarray
    gradient: np.ndarray
    """(grid, cells)."""
    scale: Literal["log_log", "log", "linear"]
    """On which its interval is symmetric."""
    bounds: tuple[np.ndarray | float, np.ndarray | float] = (0.0, np.inf)

    def limits(self, reach: np.ndarray) -> np.ndarray:
        """The lower and upper limit, `reach` away on the estimate's own scale to first order."""
        estimate, signs = self.estimate, np.array([[-1.0], [1.0]])
        limits = estimate + signs * reach
        if self.scale == "log":
            limits = estimate * np.exp(signs * np.minimum(reach / estimate, 50))
        elif self.scale == "log_log":
            inner = np.clip(estimate, EDGE, 1 - EDGE)
            slope = inner * -np.log(inner)
            # Within a standard error of zero or one the transform explodes, so further reach is plain.
            bent = np.minimum(reach, 2 * slope)
            limits = inner ** np.exp(-signs * bent / slope) + signs * (reach - bent)
            limits = _falling(np.stack([np.minimum(limits[0], estimate), np.maximum(limits[1], estimate)]))
        return np.clip(limits, *self.bounds)


def _falling(curves: np.ndarray) -> np.ndarray:
    """Monotone rearrangement, which never moves a curve further from a monotone truth."""
    return -np.sort(-curves, axis=-1)


def _quantities(mean: np.ndarray, times: np.ndarray) -> Iterator[_Quantity]:
    control, treated = _falling(np.clip(mean, 0, 1).reshape(2, -1))
    of_control, of_treated = np.split(np.eye(len(mean)), 2)
    yield _Quantity("survival_treated", treated, of_treated, "log_log", (0, 1))
    yield _Quantity("survival_control", control, of_control, "log_log", (0, 1))
    yield _Quantity("difference", treated - control, of_treated - of_control, "linear", (-1, 1))
    denominator = np.maximum(control, EDGE)
    ratio = np.maximum(treated, EDGE) / denominator
    yield _Quantity("ratio", ratio, (of_treated - ratio[:, None] * of_control) / denominator[:, None], "log")

    # Trapezoids under the risk, which starts at zero.
    widths = np.diff(times, prepend=0)
    area = np.cumsum(np.diag(widths) + np.diag(widths[1:], k=-1), axis=0) / 2
    lost_control, lost_treated = area @ (1 - control), area @ (1 - treated)
    yield _Quantity("rmst_treated", times - lost_treated, area @ of_treated, "linear", (0, times))
    yield _Quantity("rmst_control", times - lost_control, area @ of_control, "linear", (0, times))
    gradient = area @ (of_treated - of_control)
    yield _Quantity("rmst_difference", lost_control - lost_treated, gradient, "linear", (-times, times))


def estimands(estimator: str, moments: Moments, grid: Grid, draws: np.ndarray | None = None) -> list[Series]:
    """Every estimand at the requested times.

    With `draws`, (cells, many) standard normal values, they cover the grid and have simultaneous bands.
    """
    shown = grid.requested if draws is None else slice(None)
    errors = None if draws is None else _square_root(moments.covariance) @ draws
    found = []
    for quantity in _quantities(moments.mean, grid.times):
        gradient = quantity.gradient
        se = np.sqrt(np.maximum(np.sum(gradient @ moments.covariance * gradient, axis=1), 0))
        columns = {"times": grid.times, "estimate": quantity.estimate, "se": se}
        columns["lower"], columns["upper"] = quantity.limits(Z_95 * se)
        if errors is not None and not quantity.name.startswith("rmst"):
            largest = np.abs((gradient / np.maximum(se, EDGE)[:, None]) @ errors).max(axis=0)
            critical = max(Z_95, float(np.quantile(largest, LEVEL)))
            columns["band_lower"], columns["band_upper"] = quantity.limits(critical * se)
        lists = {name: values[shown].tolist() for name, values in columns.items()}
        found.append(Series(estimator=estimator, estimand=quantity.name, **lists))
    return found


def _square_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric root, which does not depend on the signs that a machine gives to eigenvectors."""
    variances, axes = np.linalg.eigh(covariance)
    return (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
