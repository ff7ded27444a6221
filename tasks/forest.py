"""The stages of a federated survival forest."""

from prefect import task

from federation.methods.forest import analysis as forest
from federation.methods.forest.results import Assessment, Receipt
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.steps import SharedTrees
from federation.study.dictionary import Study
from tasks.rounds import RemoteSites
from tasks.states import ASKS_SITES, PLAIN, resumable


@task(task_run_name="{sites.names[0]} · train locally", **ASKS_SITES)
@resumable
def train_locally(sites: RemoteSites, settings: ForestSettings) -> dict[str, SharedTrees]:
    """A site grows trees on its own patients, and shares their shapes."""
    return forest.train_locally(sites, settings)


@task(task_run_name="aggregate trees", **PLAIN)
def aggregate_trees(study: Study, settings: ForestSettings, shared: dict[str, SharedTrees]) -> forest.Pool:
    """The coordinator checks the sites' trees, and pools them."""
    return forest.aggregate_trees(study, settings, shared)


@task(task_run_name="fit the leaves", **ASKS_SITES)
@resumable
def fit_leaves(sites: RemoteSites, pool: forest.Pool) -> forest.Fitted:
    """The values of the pooled trees' leaves come from sums over all sites."""
    return forest.fit_leaves(sites, pool)


@task(task_run_name="{sites.names[0]} · filter compatible trees", **ASKS_SITES)
@resumable
def filter_compatible(sites: RemoteSites, fitted: forest.Fitted) -> dict[str, Receipt]:
    """A site takes the trees that it can use with the features that it records."""
    return forest.filter_compatible(sites, fitted)


@task(task_run_name="{sites.names[0]} · evaluate the forest", **ASKS_SITES)
@resumable
def evaluate_forest(sites: RemoteSites) -> dict[str, Assessment]:
    """A site compares its local and its federated forest on held-out patients."""
    return forest.evaluate(sites)
