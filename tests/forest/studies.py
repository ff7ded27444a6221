"""Small simulated federations."""

from benchmarks.cohorts import simulate
from federation.methods.forest.analysis import run
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.steps import STEPS
from fedsurv import Policy, fit_forest
from fedsurv._memory import open_study

TEST = simulate(1500, 8, seed=9)
ALLOWED = Policy(allow_local_leaves=True)


def sites_of(*sizes, without=(), **keywords):
    """Sites a, b, ... of which the first lacks some columns."""
    sites = {
        name: simulate(size, 8, seed=ord(name), **keywords)
        for name, size in zip("abcdef", sizes, strict=False)
    }
    return sites | {"a": (sites["a"][0].drop(columns=list(without)), sites["a"][1])}


def fit(sites, **settings):
    return fit_forest(sites, random_state=0, policy=ALLOWED, **settings)


def findings(sites, policy=ALLOWED, horizons=(0.5,), seed=0, **settings):
    study = open_study(sites, STEPS, random_state=seed, horizons=horizons, policy=policy)
    return run(study.sites, study.profiles, ForestSettings(**settings))
