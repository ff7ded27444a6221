"""The loop of held-out prediction, fed with models whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from federation.evaluation.held_out import FOLDS, assess
from federation.models import life_table as tables
from federation.protocol.statements import protect_statement
from federation.stats.likelihoods import expit
from fedsurv import outcome
from fedsurv._memory import open_study
from tests.evaluation.test_baseline import simulate
from tests.sites import one_site


def frame(cohort, score):
    return pd.DataFrame({"score": score}), outcome(
        cohort.time, cohort.event + 2 * cohort.competing_event, cohort.entry
    )


def said(site, fit, *arguments):
    return protect_statement(site, "assess", assess(site, fit, *arguments))[0]


@pytest.mark.parametrize(
    "kind", [{}, {"rival": 0.15}, {"late": True}, {"rival": 0.15, "late": True}], ids=str
)
def test_the_true_model_is_calibrated_and_a_timid_one_is_not(kind):
    frames = {name: frame(*simulate(4000, seed, **kind)) for seed, name in enumerate("ab")}
    study = open_study(frames, tables.STEPS, random_state=0, horizons=[4])
    site = study.transport.gates["a"].site
    true = np.outer(site.cohort.column("score"), [1, -0.5][: 1 + site.cohort.competing])
    found = said(
        site,
        lambda _: {"federated": true, "external": true, "local": true / 2},
        tables.life_table(study.sites),
    )
    slope, (at,) = found.calibration_slope, found.horizons
    assert [slope.federated, slope.local / 2, slope.cox] == pytest.approx([1, 1, 1], abs=0.07)
    ratio = at.observed_over_expected
    assert [ratio.federated, ratio.external, ratio.cox] == pytest.approx([1, 1, 1], abs=0.07)
    assert at.calibration["federated"].observed == pytest.approx(
        at.calibration["federated"].predicted, abs=0.1
    )
    assert at.brier.upper < 0 and found.c_index.difference == 0


def test_the_external_model_has_the_other_sites_baseline():
    frames = {"a": frame(*simulate(2000, rate=0.1)), "b": frame(*simulate(2000, 1, rate=0.05))}
    study = open_study(frames, tables.STEPS, random_state=0, horizons=[3])
    site = study.transport.gates["a"].site
    true = site.cohort.column("score")
    found = said(site, lambda _: {"federated": true, "external": true}, tables.life_table(study.sites))
    ratio = found.horizons[0].observed_over_expected
    assert ratio.federated == pytest.approx(1, abs=0.05) and 1.4 < ratio.external < 1.9


@pytest.mark.parametrize("binary", [False, True])
def test_a_model_that_memorises_its_training_patients_scores_a_half(binary):
    X, y = frame(*simulate(1500))
    site, masks = one_site(X, y["event"].astype(int) if binary else y), []

    def fit(training):
        masks.append(training)
        score = np.where(training, site.cohort.event, np.random.default_rng(0).random(1500))
        return dict.fromkeys(["local", "federated", "external"], expit(score) if binary else score)

    found = said(site, fit).discrimination
    assert np.sum(masks, axis=0).tolist() == [FOLDS - 1] * 1500
    assert found.external == pytest.approx(0.5, abs=0.04)


def test_a_site_with_too_few_events_fits_nothing():
    X, y = frame(*simulate(100))
    y["event"][np.flatnonzero(y["event"])[4:]] = False
    found = said(one_site(X, y, horizons=[3]), lambda _: pytest.fail("a model was fitted"))
    assert found.c_index.note == found.horizons[0].auc.note == "fewer than 5 events"


def test_two_rounds_a_day_apart_do_not_show_the_event_between():
    X, y = frame(*simulate(200))
    between = np.sort(y["time"][y["event"]])[30]
    figures = []
    for horizon in (between - 1e-3, between + 1e-3):
        site = one_site(X, y, horizons=[horizon])
        (at,) = said(site, lambda _, site=site: {"federated": site.cohort.column("score")}).horizons
        figures.append(at.model_dump(exclude={"time"}))
    assert figures[0] == figures[1] and figures[0]["brier"]["federated"] > 0
