import pytest

from federation.evaluation.results import Accuracy, Comparison
from federation.report.verdict import verdict


def gain(difference, se):
    limits = {"lower": difference - 2 * se, "upper": difference + 2 * se}
    return Comparison(
        local=0.7, federated=0.7 + difference, difference=difference, difference_se=se, **limits
    )


def judge(**sites):
    accuracy = {
        name: item if isinstance(item, Accuracy) else Accuracy(auc=item) for name, item in sites.items()
    }
    headline, details = verdict(accuracy, "forest", "AUC")
    return headline, " ".join(details)


@pytest.mark.parametrize(
    ("a", "b", "headline"),
    [
        ((0.05, 0.01), (0.04, 0.03), "Federation helped the forest."),
        ((0.004, 0.001), (0.004, 0.001), "Federation helped the forest, though only slightly."),
        ((-0.05, 0.01), (-0.04, 0.03), "did not help the forest: on average it did worse"),
        ((0.001, 0.002), (-0.001, 0.003), "Federation did not help the forest on average."),
        ((0.02, 0.03), (0.01, 0.03), "cannot be told from this round"),
        ((0.1, 0.02), (0.0, 0.005), "helped the forest at a; on average, this round cannot tell"),
        ((0.1, 0.02), (-0.1, 0.02), "helped the forest at a and harmed the forest at b"),
        ((0, 0), (0, 0), "it changed nothing"),
    ],
)
def test_the_headline(a, b, headline):
    assert headline in judge(a=gain(*a), b=gain(*b))[0]


def test_harm_at_one_site_is_not_hidden_by_the_average():
    headline, details = judge(**dict.fromkeys("abcdefgh", gain(0.06, 0.01)), z=gain(-0.05, 0.015))
    assert headline == "Federation helped the forest on average, but harmed it at z."
    assert "clearly worse at z" in details


def test_one_lucky_site_among_many_makes_no_headline():
    headline, details = judge(**{f"s{index}": gain(0, 0.05) for index in range(19)}, lucky=gain(0.11, 0.05))
    assert "cannot be told" in headline and "clearly better at lucky" in details


def test_a_site_whose_models_rank_alike_does_not_take_all_the_weight():
    assert (
        judge(**dict.fromkeys("abcde", gain(0.03, 0.02)), same=gain(0, 0))[0]
        == "Federation helped the forest."
    )


def test_an_interval_of_no_width_is_not_called_clear():
    assert "clearly" not in judge(a=gain(0, 0.1), tiny=gain(0.25, 0))[1]


def test_a_single_site_keeps_its_own_wider_interval():
    only = gain(0.1, 0.05).model_copy(update={"lower": -0.03, "upper": 0.23})
    assert "cannot be told" in judge(a=only)[0]


def test_worse_risks_are_stated_beside_a_better_ranking():
    assert "Brier score rose by 0.020" in judge(a=Accuracy(auc=gain(0.05, 0.01), brier=gain(0.02, 0.005)))[1]


def test_sites_without_a_comparison_are_named():
    _, details = judge(a=gain(0.05, 0.01), b=Comparison(federated=0.7), c=Comparison(note="too few events"))
    assert "no model at b" in details and "could not be estimated at c" in details
    assert "cannot be told" in judge(c=Comparison())[0]
