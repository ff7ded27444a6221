"""The membership attack finds a leak where there is one, and little under the default policy."""

from benchmarks.membership.attack import one_round
from benchmarks.membership.studies import Design


def test_the_attack_finds_the_leak_when_the_noise_is_off():
    design = Design(patients=150, event_share=0.2, features=60, analyses=("forest", "rules"), noise=0)
    outcome = one_round(design, studies=4, seed=0)
    assert outcome.auc() > 0.8
    assert outcome.auc("forest", with_event=True) > 0.8 and outcome.auc("rules", with_event=True) > 0.8


def test_a_round_without_a_regression_tells_little():
    analyses = ("describe", "curves", "forest", "rules", "causal")
    outcome = one_round(Design(200, event_share=0.45, features=60, analyses=analyses), studies=8, seed=0)
    assert len(outcome.ran) == 5
    assert outcome.auc() < 0.65 and outcome.auc(with_event=True) < 0.7


def test_a_regression_with_as_many_terms_as_allowed_tells_little_of_those_with_an_event():
    outcome = one_round(Design(200, event_share=0.45, features=60), studies=5, seed=0)
    assert outcome.ran["cox"] and outcome.auc(with_event=True) < 0.7
