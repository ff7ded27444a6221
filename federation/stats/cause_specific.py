"""Cox's likelihood for each cause in each period."""

from collections.abc import Sequence

import numpy as np

from federation.stats.hazards import Outcomes
from federation.stats.likelihoods import AveragedEfronLikelihood


class CauseSpecific:
    """A forest's outputs: the event in each period, then any competing event in each period.

    Rows ascend in time. An event at a period's bound falls in the earlier period.
    Weight zero removes a row.
    """

    def __init__(
        self, rows: Outcomes, causes: int, periods: Sequence[float], weight: np.ndarray | None = None
    ) -> None:
        period = np.searchsorted(periods, rows.time)
        self.causes = causes
        self.likelihoods = [
            AveragedEfronLikelihood(rows.time, event & (period == each), weight, rows.entry)
            for event in (rows.event, rows.competing_event)[:causes]
            for each in range(len(periods) + 1)
        ]
        self.observed = np.array([likelihood.observed for likelihood in self.likelihoods])

    def expected(self, log_ratios: np.ndarray | None = None) -> np.ndarray:
        """(outputs, rows): the expected events under these log ratios, of the same shape, or under none."""
        log_ratios = np.zeros(self.observed.shape) if log_ratios is None else log_ratios
        return np.array([each.residuals(f)[1] for each, f in zip(self.likelihoods, log_ratios, strict=True)])

    def counts(self) -> np.ndarray:
        """(outputs, rows, 2): observed events, and those expected if all had the same hazard."""
        return np.stack([self.observed, self.expected()], axis=-1)

    def counts_to_split(self, counts: np.ndarray) -> np.ndarray:
        """What trees split on, in turn: all events, twice as often as any competing ones.

        The log-rank test is blind to curves that cross, so other trees split on one period's events.
        """
        by_cause = counts.reshape(self.causes, -1, *counts.shape[1:])
        event, *competing = by_cause.sum(axis=1)
        periods = [each for each in by_cause[0] if each[:, 0].any()]
        return np.array([event, *(periods if len(periods) > 1 else [event] * len(competing)), *competing])
