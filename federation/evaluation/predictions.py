"""What a method hands to the evaluation."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """For each patient of a cohort, from a model that did not see that patient's fold."""

    risk: np.ndarray
    """(patients,), higher is worse."""
    survival: np.ndarray
    """(patients, the study's horizons), NaN where the model declines to predict."""
