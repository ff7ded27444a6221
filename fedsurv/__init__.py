"""Federated survival studies for hospitals that cannot pool patient rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from federation.errors import FedsurvError, InputError
    from federation.intake.outcome_arrays import outcome
    from federation.study.dictionary import Feature
    from federation.study.policy import Policy
    from fedsurv.causal import estimate_effect
    from fedsurv.cox import fit_cox
    from fedsurv.curves import fit_curves
    from fedsurv.estimator import SurvivalForest
    from fedsurv.forest import fit_forest
    from fedsurv.models import load
    from fedsurv.rounds import load_round, run_study
    from fedsurv.rules import fit_rules
    from fedsurv.validation import validate

__all__ = [
    "Feature",
    "FedsurvError",
    "InputError",
    "Policy",
    "SurvivalForest",
    "estimate_effect",
    "fit_cox",
    "fit_curves",
    "fit_forest",
    "fit_rules",
    "load",
    "load_round",
    "outcome",
    "run_study",
    "validate",
]

# Each name is imported on first use, so that the command line starts without numba or pandas.
_HOMES = {
    "Feature": "federation.study.dictionary",
    "FedsurvError": "federation.errors",
    "InputError": "federation.errors",
    "Policy": "federation.study.policy",
    "SurvivalForest": "fedsurv.estimator",
    "estimate_effect": "fedsurv.causal",
    "fit_cox": "fedsurv.cox",
    "fit_curves": "fedsurv.curves",
    "fit_forest": "fedsurv.forest",
    "fit_rules": "fedsurv.rules",
    "load": "fedsurv.models",
    "outcome": "federation.intake.outcome_arrays",
    "load_round": "fedsurv.rounds",
    "run_study": "fedsurv.rounds",
    "validate": "fedsurv.validation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedsurv' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
