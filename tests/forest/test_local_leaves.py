"""The paper's exchange of finished trees."""

import numpy as np
import pytest

from benchmarks.cohorts import simulate, simulate_crossing
from federation.errors import PolicyError, ProtocolError
from federation.methods.forest.analysis import Pool, fit_leaves, train_locally
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.steps import STEPS
from federation.protocol.messages import encode
from fedsurv import Policy, fit_forest
from fedsurv._memory import open_study
from tests.forest.slow_forest import slow_bins, unpack
from tests.forest.studies import ALLOWED, findings, sites_of

LOCAL = ForestSettings(leaves="local")


def test_a_sites_policy_must_allow_it():
    with pytest.raises(PolicyError, match="allow_local_leaves"):
        fit_forest(sites_of(100, 100), leaves="local")


def test_a_release_does_not_depend_on_who_else_takes_part():
    sites = sites_of(100, 100)
    first, second = (
        encode(train_locally(open_study(frames, STEPS, random_state=0, policy=ALLOWED).sites, LOCAL)["a"])
        for frames in (sites, sites | {"c": simulate(100, 12, seed=5)})
    )
    assert first == second


def test_periods_are_shared_only_where_the_policy_allows():
    sites = {name: simulate_crossing(400, seed=ord(name)) for name in "ab"}
    settings = {"horizons": (0.3,), "periods": (0.5, 1.0, 50.0), "n_estimators": 30, "leaves": "local"}
    allowed, withheld = (
        findings(sites, Policy(allow_local_leaves=True, allow_periods=ok), **settings).by_site["a"]
        for ok in (True, False)
    )
    assert withheld.periods_withheld and not allowed.periods_withheld
    assert allowed.horizons[0].brier.external < withheld.horizons[0].brier.external


@pytest.mark.parametrize("min_cell", [5, 12])
def test_no_request_gets_a_leaf_below_the_sites_smallest_cell(min_cell):
    policy = Policy(min_cell=min_cell, allow_local_leaves=True)
    study = open_study(sites_of(300), STEPS, random_state=0, policy=policy)
    settings = ForestSettings(leaves="local", n_estimators=30, min_samples_leaf=1, max_samples=0.9)
    shared, gate = train_locally(study.sites, settings)["a"], study.transport.gates["a"]
    binned = slow_bins(shared.trees.bins, gate.site.cohort.X, gate.site.cohort.features)
    sizes = [len(rows) for root in unpack(shared.trees) for _, rows in root.descend(binned, np.arange(300))]
    assert min(sizes) >= shared.min_leaf == min_cell == gate.records.entries()[-1].smallest_cell


def test_trees_out_of_place_are_refused():
    sites = open_study(sites_of(100), STEPS, random_state=0, policy=ALLOWED).sites
    narrow = open_study(sites_of(100, without=["x0"]), STEPS, random_state=0).sites
    shared = train_locally(sites, LOCAL)
    with pytest.raises(ProtocolError, match=r"Site a .* dictionary"):
        fit_leaves(narrow, Pool(LOCAL, shared, None))
    with pytest.raises(ProtocolError, match="number of trees"):
        fit_leaves(sites, Pool(ForestSettings(leaves="local", n_estimators=10), shared, None))
