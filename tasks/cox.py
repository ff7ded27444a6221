"""The stages of a regression across sites."""

from prefect import task

from federation.methods.cox import analysis as cox
from federation.methods.cox.results import CoxAtSite
from federation.methods.cox.settings import CoxSettings
from federation.protocol.participants import Profiles
from tasks.rounds import RemoteSites
from tasks.states import ASKS_SITES, resumable


@task(task_run_name="fit the regression", **ASKS_SITES)
@resumable
def fit_regression(sites: RemoteSites, profiles: Profiles, settings: CoxSettings) -> cox.Fitted:
    """Newton's method, on sums over all sites."""
    return cox.fit(sites, profiles, settings)


@task(task_run_name="{sites.names[0]} · evaluate the regression", **ASKS_SITES)
@resumable
def evaluate_regression(sites: RemoteSites, fitted: cox.Fitted) -> dict[str, CoxAtSite]:
    """A site tries the model on its own patients."""
    return cox.evaluate(sites, fitted)
