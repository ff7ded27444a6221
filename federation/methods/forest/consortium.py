"""The consortium's forest, which the coordinator makes from releases alone."""

from collections.abc import Sequence

import numpy as np

from federation.intake.inputs import Inputs
from federation.methods.forest.calibration import by_cause
from federation.methods.forest.descent import PooledShapes, Total
from federation.methods.forest.members import Member
from federation.methods.forest.model import ForestModel
from federation.models.baseline import Baseline
from federation.study.dictionary import Study

ROWS_FOR_BASELINE = 2000


def consortium_forest(study: Study, pool: PooledShapes, totals: Sequence[Total]) -> ForestModel:
    """Every shape with its pooled leaves, on the baseline of the study's life table."""
    context, coefficients, last = pool.context, pool.coefficients(totals), totals[-1]
    coefficients *= pool.emphasis(coefficients, context.events, totals[0].sigma)
    slopes = pool.slopes(last.values, last.sigma, pool.spread(coefficients))
    coefficients *= slopes[:, None, None]
    trees, weight = pool.splits.trees(coefficients, np.ones(len(pool.shapes), dtype=bool))

    log_ratios = pool.splits.log_ratios(coefficients, pool.synthetic_leaves(ROWS_FOR_BASELINE))
    # Synthetic features are independent. The slope's information tells how much further real patients spread.
    wider = np.sqrt(np.clip(pool.information(last.values) / context.events, 1, 3))
    mean = log_ratios.mean(axis=1, keepdims=True)
    baseline = Baseline.from_life_table(
        context.life_table,
        by_cause((mean + wider[:, None] * (log_ratios - mean)).T, context.causes),
        periods=context.settings.periods,
        horizons=study.horizons,
    )
    inputs = Inputs.of_consortium(study, pool.shapes.features)
    return ForestModel(inputs, [Member(sites=pool.sources, trees=trees, weight=weight)], baseline)
