import numpy as np
import pytest
from scipy import optimize
from sklearn.metrics import roc_auc_score

from benchmarks.rules_cohorts import divide, simulate
from federation.methods.rules import analysis, fedda
from federation.methods.rules.population import describe_population
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.terms import LINEAR, Rows
from fedsurv import Policy, fit_rules
from fedsurv._memory import open_study
from tests import sites as survival

ALLOWING = Policy(allow_exact_rules=True)


def test_it_reaches_the_optimum_of_the_pooled_rows():
    frames, settings = divide(simulate("linear", 400, np.random.default_rng(0)), [1, 2]), RulesSettings()
    study = open_study(frames, analysis.STEPS, random_state=0, policy=ALLOWING)
    cutoffs = describe_population(study.sites, study.profiles, settings, None).cutoffs
    terms = [((feature, bins),) for feature in range(10) for bins in (LINEAR, 2**15 - 1)]
    candidates = fedda.Candidates(cutoffs=cutoffs, cause=0, fits=[terms])
    (found,), converged = fedda.dual_averaging(study.sites, candidates, 400, 0.01, settings)

    cohorts = [gate.site.cohort for gate in study.transport.gates.values()]
    Z = np.hstack([Rows.at_site(cohort, cutoffs).design(terms) for cohort in cohorts]).T.astype(float)
    y, site = np.concatenate([each.event for each in cohorts]), np.repeat([0, 1], list(map(len, cohorts)))

    def objective(values):
        f = Z @ (values[:20] - values[20:40]) + values[40:][site]
        return np.mean(np.logaddexp(0, f) - y * f) + 0.01 * values[:40].sum()

    best = optimize.minimize(
        objective, np.zeros(42), bounds=[(0, None)] * 40 + [(None, None)] * 2, tol=1e-12
    ).x
    assert converged
    np.testing.assert_allclose([found.get(term, 0) for term in terms], best[:20] - best[20:40], atol=0.01)


def test_boosted_rules_find_interactions_within_max_rules():
    rng = np.random.default_rng(0)
    sites, (X, y) = divide(simulate("non-linear", 800, rng), [1, 1]), simulate("non-linear", 3000, rng)
    model = fit_rules(sites, random_state=0, policy=ALLOWING, solver="fedda", trees=12, max_rules=15)["s00"]
    assert model.results_.converged and len(model.rules_) <= 15
    assert roc_auc_score(y, model.decision_function(X)) > 0.75


def test_each_fold_has_a_fit_of_its_own():
    sites = divide(survival.simulate(300), [1, 1])
    options = {"policy": ALLOWING, "solver": "fedda", "trees": 5, "local_steps": 2, "max_iterations": 30}
    with pytest.warns(UserWarning, match="before it converged"):
        c_index = fit_rules(sites, random_state=0, evaluate=True, **options)["s00"].accuracy_.c_index
    assert c_index.federated > 0.68 and c_index.external is None
