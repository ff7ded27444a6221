"""A federated forest in memory."""

from collections.abc import Iterable, Mapping
from typing import Any

from federation.errors import InputError
from federation.methods.forest.analysis import aggregate_trees, filter_compatible, fit_leaves, train_locally
from federation.methods.forest.model import ForestModel
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.steps import MODEL_FILE, STEPS
from federation.progress import working
from federation.study.dictionary import Feature
from federation.study.policy import Policy
from fedsurv._memory import SiteFrames, open_study


@working("fitting the forest")
def fit_forest(
    sites: SiteFrames,
    *,
    random_state: int | None = None,
    policy: Policy | None = None,
    features: Mapping[str, Feature] | None = None,
    confirmed: Mapping[str, Iterable[str]] | None = None,
    **settings: Any,
) -> dict[str, ForestModel]:
    """Grow trees at each site, fit their leaves on all sites' patients, and return each site's model.

    Args:
        sites: `{name: (X, y)}`, with `X` a DataFrame and `y` from `fedsurv.outcome`, or scikit-survival's
            structured array. Columns are matched by name, and sites need not hold the same ones.
        random_state: stands in for the sites' secrets.
        policy: every site's disclosure policy.
        features: declares columns, in place of what is inferred from them.
        confirmed: for each site, the columns (or "time") whose scale truly differs from the other sites'.
        settings: as under `analyses: {forest: ...}` in a study file: `leaves`, `n_estimators`,
            `min_samples_leaf`, `max_features`, `max_depth`, `max_samples`, `periods`, `compatibility`,
            `min_overlap`, `update`, `weighting` and `max_received`.

    Returns:
        Each site's model, which predicts from that site's columns.

    Examples:
        >>> from sksurv.datasets import load_gbsg2
        >>> X, y = load_gbsg2()
        >>> sites = {"north": (X[:400], y[:400]), "south": (X[400:].drop(columns="progrec"), y[400:])}
        >>> south = fit_forest(sites, random_state=0)["south"]
        >>> south.survival_at(X[:3], [365, 1825]).shape
        (3, 2)
    """
    chosen = ForestSettings.from_keywords(**settings)
    study = open_study(
        sites, STEPS, random_state=random_state, policy=policy, features=features, confirmed=confirmed
    )
    if study.sites.study.outcome != "survival":
        raise InputError("A survival forest needs follow-up times in `y`; for a 0/1 outcome use `fit_rules`.")
    pool = aggregate_trees(study.sites.study, chosen, train_locally(study.sites, chosen))
    fitted = fit_leaves(study.sites, pool)
    if not any(fitted.pool.shared.values()):
        reasons = "; ".join(f"{name}: {each.abstained}" for name, each in fitted.pool.shared.items())
        raise InputError(
            f"No site can grow a tree ({reasons}). Add patients or columns that vary, or merge small sites."
        )
    filter_compatible(study.sites, fitted)
    return study.models(MODEL_FILE)
