"""A federated rule ensemble in memory."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from federation.errors import InputError
from federation.methods.rules import analysis
from federation.methods.rules.model import FILE_NAME, RuleClassifier, RuleSurvivalModel
from federation.methods.rules.settings import RulesSettings
from federation.progress import working
from federation.study.dictionary import Feature
from federation.study.policy import Policy
from fedsurv._memory import SiteFrames, open_study


@working("fitting the rules")
def fit_rules(
    sites: SiteFrames,
    *,
    random_state: int | None = None,
    policy: Policy | None = None,
    features: Mapping[str, Feature] | None = None,
    confirmed: Mapping[str, Iterable[str]] | None = None,
    evaluate: bool = False,
    horizons: Sequence[float] = (),
    **settings: Any,
) -> dict[str, RuleClassifier | RuleSurvivalModel]:
    """Fit one sparse ensemble of rules across the sites, and return each site's model.

    Args:
        sites: `{name: (X, y)}`, with `X` a DataFrame, and `y` from `fedsurv.outcome` or 0 and 1. Columns are
            matched by name, and sites need not hold the same ones.
        random_state: stands in for the sites' secrets.
        policy: every site's disclosure policy.
        features: declares columns, in place of what is inferred from them.
        confirmed: for each site, the columns (or "time") whose scale truly differs from the other sites'.
        evaluate: also give each model `accuracy_`: its site's held-out accuracy, beside that of the site's
            own ensemble and of one fitted without the site.
        horizons: the times at which `accuracy_` judges survival curves.
        settings: as under `analyses: {rules: ...}` in a study file: `max_rules`, `max_conditions`,
            `cutoffs`, `penalty`, `max_iterations`, `solver`, `trees` and `local_steps`.

    Returns:
        Each site's model. All have `results_`, the account of the shared fit, and the same table, `rules_`,
        less the terms whose features a site lacks. Only where features are many for the events, as
        `results_.own_rows` says, does each site refit the table with its own patients free of noise.

    Examples:
        >>> from sksurv.datasets import load_whas500
        >>> X, y = load_whas500()
        >>> sites = {"north": (X[::2], y[::2]), "south": (X[1::2], y[1::2])}
        >>> model = fit_rules(sites, max_rules=10, random_state=0)["north"]
        >>> "age" in model.importance_, model.survival_at(X, [365]).shape
        (True, (500, 1))
    """
    chosen = RulesSettings.from_keywords(**settings)
    study = open_study(
        sites,
        analysis.STEPS,
        random_state=random_state,
        policy=policy,
        features=features,
        horizons=horizons,
        confirmed=confirmed,
    )
    if all(each.events == 0 for each in study.profiles.values()):
        raise InputError("No patient at any site has the event, so there is nothing to learn; check `y`.")
    if all(each.patients is None for each in study.profiles.values()):
        raise InputError("The sites have too few patients for `min_cell`; add patients, or merge sites.")
    fitted = analysis.fit(study.sites, study.profiles, chosen, assess=evaluate)
    results, accuracy = fitted.overall, analysis.evaluate(study.sites, fitted)
    for note in results.notes:
        warnings.warn(note, stacklevel=3)
    models = study.models(FILE_NAME)
    for name, model in models.items():
        model.results_, model.accuracy_ = results, accuracy[str(name)] if evaluate else None
    return models
