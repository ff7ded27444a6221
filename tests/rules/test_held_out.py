from dataclasses import replace

import numpy as np
import pytest

import fedsurv
from benchmarks.rules_cohorts import divide, simulate
from federation.methods.rules import analysis
from federation.methods.rules.gradients import GradientRequest, gradient
from federation.methods.rules.refits import Refits
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.terms import Rows
from federation.protocol.noise import clipped_sum
from fedsurv._memory import open_study
from tests import sites as survival


def test_on_pure_noise_every_candidate_averages_a_half():
    found = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        sites = divide((simulate("linear", 600, rng)[0], rng.integers(2, size=600)), [1, 1])
        # A light penalty makes the fit follow the noise, so that a leak would show.
        for model in fedsurv.fit_rules(sites, random_state=seed, evaluate=True, penalty=0.004).values():
            auc = model.accuracy_.auc
            found.append([auc.local, auc.federated, auc.external])
    np.testing.assert_allclose(np.mean(found, axis=0), 0.5, atol=0.025)


@pytest.mark.parametrize("binary", [False, True])
def test_held_out_outcomes_are_taken_out_of_the_totals_exactly(binary):
    X, y = survival.simulate(500)
    study = open_study(divide((X, y["event"] * 1 if binary else y), [1, 1]), analysis.STEPS, random_state=0)
    fitted = analysis.fit(study.sites, study.profiles, RulesSettings()).completion
    site, cutoffs = study.transport.gates["s00"].site, fitted.population.cutoffs
    training = np.arange(len(site.cohort)) % 5 > 0
    flipped = replace(site, cohort=replace(site.cohort, event=site.cohort.event ^ ~training))

    def contribution(site, sent):
        asked = {"directions": sent.directions, "score": sent.score, "spectrum": np.zeros(0)}
        release = gradient.run(site, GradientRequest(cutoffs=cutoffs, cause=0, fraction=1, **asked))
        return clipped_sum(release.terms, release.residual, release.clip)

    def refit(other):
        gradients = [
            sent.model_copy(
                update={"total": sent.total + contribution(other, sent) - contribution(site, sent)}
            )
            for sent in fitted.causes[0].gradients
        ]
        rows = Rows.at_site(site.cohort, cutoffs)
        refits = Refits(other, rows, fitted.population.draw(), tuple(gradients), RulesSettings())
        return [rows.score(fit(training)) for fit in (refits.federated, refits.local, refits.joint)]

    assert np.std(refit(site), axis=1).min() > 0.5
    np.testing.assert_allclose(refit(flipped), refit(site), atol=0.01)


def test_a_binary_study_is_validated_without_each_site():
    X, y = simulate("linear", 1500, np.random.default_rng(0))
    sites = divide((X, y), [1, 1, 1])
    sites["s02"] = sites["s02"][0], 1 - sites["s02"][1]
    auc = fedsurv.fit_rules(sites, random_state=0, evaluate=True)["s02"].accuracy_.auc
    assert auc.external < 0.3 < 0.7 < auc.local
