"""The regression's stages, in order."""

from collections.abc import Mapping
from dataclasses import dataclass

from federation.methods.analysis import Analysis, Findings
from federation.methods.cox.assessment import Evaluation, evaluation
from federation.methods.cox.estimation import estimate
from federation.methods.cox.imputation import imputation_sums, missing
from federation.methods.cox.model import FILE_NAME, SavedCox
from federation.methods.cox.prediction import SharedModel, consortium_model, moments, share_model
from federation.methods.cox.results import CoxAtSite, CoxOverall
from federation.methods.cox.section import section
from federation.methods.cox.settings import CoxSettings, problems
from federation.methods.cox.subgroups import gaps
from federation.methods.cox.sums import sums
from federation.models import life_table, marginals
from federation.protocol.participants import Profiles
from federation.protocol.sites import Sites


@dataclass(frozen=True)
class Fitted:
    overall: CoxOverall
    shared: SharedModel
    model: SavedCox
    """The consortium's."""


def fit(sites: Sites, participants: Profiles, settings: CoxSettings) -> Fitted:
    """All the sums: the ratios and their tests, and what a prediction needs beyond them."""
    overall, fits = estimate(sites, participants, settings)
    shared = share_model(sites, fits)
    return Fitted(overall, shared, consortium_model(shared, sites.study))


def evaluate(sites: Sites, fitted: Fitted) -> dict[str, CoxAtSite]:
    """Each site keeps its own cox.json, and says how accurate it is."""
    return sites.ask(evaluation, Evaluation(shared=fitted.shared))


def summarise(fitted: Fitted, by_site: Mapping[str, CoxAtSite]) -> Findings:
    overall = fitted.overall.model_copy(update={"consortium": fitted.model})
    return Findings(overall, by_site, {FILE_NAME: fitted.model.as_bytes()})


def run(sites: Sites, participants: Profiles, settings: CoxSettings) -> Findings:
    fitted = fit(sites, participants, settings)
    return summarise(fitted, evaluate(sites, fitted))


ANALYSIS = Analysis(
    name="cox",
    settings=CoxSettings,
    steps=(sums, missing, imputation_sums, gaps, moments, evaluation, *marginals.STEPS, *life_table.STEPS),
    run=run,
    problems=problems,
    section=section,
)
