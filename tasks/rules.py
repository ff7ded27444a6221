"""The stages of a federated rule ensemble."""

from prefect import task

from federation.methods.rules import analysis as rules
from federation.methods.rules.results import RulesAtSite
from federation.methods.rules.settings import RulesSettings
from federation.protocol.participants import Profiles
from tasks.rounds import RemoteSites
from tasks.states import ASKS_SITES, resumable


@task(task_run_name="fit the rules", **ASKS_SITES)
@resumable
def fit_rules(sites: RemoteSites, profiles: Profiles, settings: RulesSettings) -> rules.Fitted:
    """Choose the rules and their coefficients, from sums over all sites."""
    return rules.fit(sites, profiles, settings)


@task(task_run_name="{sites.names[0]} · evaluate the rules", **ASKS_SITES)
@resumable
def evaluate_rules(sites: RemoteSites, fitted: rules.Fitted) -> dict[str, RulesAtSite]:
    """A site compares its local and the federated ensemble on held-out patients."""
    return rules.evaluate(sites, fitted)
