import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from federation.errors import InputError, PolicyError
from federation.protocol.exact_sums import RESOLUTION
from federation.protocol.releases import Cells, ExactSum, Products
from federation.study.policy import Policy
from tests.protocol.sums import choose, exact, hospital, next_round, study_of


def by_mark(cohort):
    return ExactSum({"mark": Cells(cohort.column("mark").astype(int), (2,), cohort.column("x")[:, None])})


def model(terms):
    def release(cohort):
        x = cohort.column("x")[:, None]
        return ExactSum({"score": Products(x * cohort.event[:, None]), "information": Products(x, x)}, terms)

    return choose(release)


def spread(marked, events=10):
    return {f"s{site}": hospital(40, events, count, seed=site) for site, count in enumerate(marked)}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=11))
def test_a_table_equals_the_pooled_one_and_opens_only_without_a_small_cell(marked):
    frames = spread(marked)
    total = study_of(frames).sites.total(exact, choose(by_mark))
    small = 0 < sum(marked) < 5
    assert total.small["mark"].tolist() == [False, small]
    assert ("mark" in total) != small
    if not small:
        pooled = pd.concat(X for X, _ in frames.values()).groupby("mark").x.agg(["size", "sum"])
        np.testing.assert_allclose(total["mark"], pooled.reindex([0, 1], fill_value=0), atol=1e-7)


def test_the_replies_to_a_locked_sum_do_not_add_up_to_its_figures():
    study = study_of(spread([1, 2, 0]))
    seen, deliver = [], study.transport.deliver
    study.transport.deliver = lambda encoded: seen.append((encoded, deliver(encoded))) or seen[-1][1]
    total = study.sites.total(exact, choose(by_mark))
    with pytest.raises(PolicyError, match="too few patients stand behind mark"):
        total["mark"]
    [(encoded, replies)] = seen
    words = [encoded.open(site, reply).words for site, reply in replies.items()]
    for each in (*words, np.sum(words, axis=0)):
        assert (np.abs(each.view(np.int64) * RESOLUTION) > 1e4).all()


def test_parts_that_stand_apart_open_one_by_one():
    def release(cohort):
        return ExactSum({**by_mark(cohort).parts, "event": Cells(cohort.event * 1, (2,))}, apart=True)

    total = study_of(spread([1, 2])).sites.total(exact, choose(release))
    assert "mark" not in total
    assert total["event"].ravel().tolist() == [60, 20]


@pytest.mark.parametrize(("events", "opens"), [([3] * 10, True), ([3] * 9 + [2], False), ([0, 0], False)])
def test_a_model_needs_ten_events_a_term_over_all_sites(events, opens):
    frames = {f"s{site}": hospital(20, count, seed=site) for site, count in enumerate(events)}
    total = study_of(frames).sites.total(exact, model(terms=3))
    assert (total.too_few, "score" in total) == (not opens, opens)
    if opens:
        assert total["information"].item() == pytest.approx(sum(X.x @ X.x for X, _ in frames.values()))


def test_the_strictest_policy_holds_for_the_total():
    study = study_of(spread([4, 4]), policy=Policy(min_cell=9))
    assert "mark" not in study.sites.total(exact, choose(by_mark))


@pytest.mark.parametrize(("cuts", "opens"), [([0, 0.05], False), ([0, 0.6], True), ([-2.4], False)])
def test_a_subgroup_that_differs_from_others_by_a_few_patients_is_locked(cuts, opens):
    frames = spread([0] * 5)
    x = pd.concat(X for X, _ in frames.values()).x
    left = (x > cuts[0]).sum() - (x > cuts[1]).sum() if len(cuts) > 1 else (x <= cuts[0]).sum()
    assert (left >= 5) if opens else (0 < left < 5)
    sites = study_of(frames).sites
    for cut in cuts:

        def release(cohort, cut=cut):
            rows = cohort.column("x") > cut
            return ExactSum({"count": Cells(rows - 1, (1,))}, among=(f"x > {cut}", rows))

        total = sites.total(exact, choose(release))
    assert (total.overlaps, "count" in total) == (not opens, opens)


def test_a_sum_over_one_site_is_not_logged_as_masked():
    study = study_of(spread([9, 9]))
    study.sites.total(exact, choose(by_mark), only=["s0"])
    assert not study.transport.gates["s0"].records.entries()[-1].masked
    assert not study.sites.traffic["s0"]["test.exact"].masked
    study.sites.total(exact, choose(by_mark))
    assert study.transport.gates["s0"].records.entries()[-1].masked


def test_totals_with_and_without_a_site_do_not_give_its_small_cell():
    differences = []
    for seed in range(100):
        frames = {
            name: hospital(60 + seed, 20, marked, seed) for name, marked in zip("abc", (9, 8, 1), strict=True)
        }
        first = study_of(frames)
        before = first.sites.total(exact, choose(by_mark))
        after = next_round(first, {name: frames[name] for name in "ab"}).total(exact, choose(by_mark))
        assert (before.blurred, after.blurred) == (False, True)
        assert after["mark"][:, 0].sum() == 2 * (60 + seed)
        differences.append(before["mark"][1, 0] - after["mark"][1, 0])
    assert np.mean(np.equal(differences, 1)) < 0.5
    assert abs(np.mean(differences) - 1) < 0.8


@pytest.mark.parametrize(("events", "blurred"), [(6, True), (25, False)])
def test_a_models_sums_are_blurred_only_if_few_events_tell_two_rounds_apart(events, blurred):
    frames = {"a": hospital(200, 80), "b": hospital(200, 70), "c": hospital(50, events)}
    first = study_of(frames)
    first.sites.total(exact, model(terms=2))
    del frames["c"]
    total = next_round(first, frames).total(exact, model(terms=2))
    error = abs(total["score"].item() - sum(X.x @ y["event"] for X, y in frames.values()))
    assert total.blurred == blurred
    assert 1e-3 < error < 12 if blurred else error < 1e-7


def test_an_unchanged_study_stays_exact():
    frames = spread([9, 9])
    first = study_of(frames)
    before = first.sites.total(exact, choose(by_mark))
    after = next_round(first, frames).total(exact, choose(by_mark))
    assert not after.blurred
    np.testing.assert_array_equal(before["mark"], after["mark"])


def test_a_sum_past_the_range_is_refused():
    huge = choose(lambda cohort: ExactSum({"sum": Products(np.full((len(cohort), 1), 1e10))}))
    with pytest.raises(InputError, match="Site s0: a sum is too large"):
        study_of(spread([0, 0])).sites.total(exact, huge)


def test_a_new_column_blurs_nothing():
    frames = spread([9, 9])
    first = study_of(frames)
    first.sites.total(exact, choose(by_mark))
    changed = {name: (X.assign(x=X.x / 2), y) for name, (X, y) in frames.items()}
    assert not next_round(first, changed).total(exact, choose(by_mark)).blurred


def test_a_table_with_other_times_than_an_earlier_rounds_is_blurred():
    def until(day):
        return choose(lambda cohort: ExactSum({"by": Cells(1 * (cohort.time > day), (2,))}, cut_at=str(day)))

    frames = spread([0] * 5)
    first = study_of(frames)
    assert not first.sites.total(exact, until(30)).blurred
    assert not next_round(first, frames).total(exact, until(30)).blurred
    assert next_round(first, frames).total(exact, until(31)).blurred


def sum_of_x(among=None, used=None):
    def release(cohort):
        masks = {name: rule(cohort) for name, rule in (("among", among), ("used", used)) if rule}
        rows = np.logical_and.reduce([np.ones(len(cohort), dtype=bool), *masks.values()])
        subgroup = (among.__doc__, masks["among"]) if among else None
        parts = {"x": Products((cohort.column("x") * rows)[:, None])}
        return ExactSum(parts, outcome=False, among=subgroup, used=masks.get("used"))

    return choose(release)


@pytest.mark.parametrize(("marked", "blurred"), [([1, 0, 0], True), ([2, 2, 1], False), ([0, 0, 0], False)])
def test_a_sum_that_leaves_out_a_few_patients_in_all_is_blurred(marked, blurred):
    frames = spread(marked)
    total = study_of(frames).sites.total(exact, sum_of_x(used=lambda cohort: cohort.column("mark") == 0))
    error = abs(total["x"].item() - sum(X.x[X.mark == 0].sum() for X, _ in frames.values()))
    assert total.blurred == blurred
    assert 0.01 < error < 12 if blurred else error < 1e-7


@pytest.mark.parametrize(("tiny", "counted"), [([1], False), ([2, 2], False), ([2, 3], True)])
def test_tiny_sites_add_to_a_mean_only_if_together_they_are_no_small_cell(tiny, counted):
    frames = {"large": hospital(300, 100)} | {
        f"t{n}": hospital(size, 1, seed=n) for n, size in enumerate(tiny)
    }
    expected = sum(X.x.sum() for X, _ in frames.values() if counted or len(X) > 5)
    assert study_of(frames).sites.total(exact, sum_of_x())["x"].item() == pytest.approx(expected)


def test_a_site_that_left_is_missed_although_its_neighbour_no_longer_withholds_its_count():
    frames = {"a": hospital(300, 100), "b": hospital(300, 120), "c": hospital(8, 2)}
    first = study_of(frames)
    first.sites.total(exact, choose(by_mark))
    del frames["c"]
    assert next_round(first, frames).total(exact, model(terms=2)).blurred


def above(cut):
    def rule(cohort):
        return cohort.column("x") > cut

    rule.__doc__ = f"x > {cut}"
    return sum_of_x(among=rule)


def test_a_subgroup_that_was_edited_since_an_earlier_round_is_blurred():
    frames = spread([0] * 5)
    first = study_of(frames)
    assert not any(first.sites.total(exact, above(cut)).blurred for cut in (0, 0.6))
    again = next_round(first, frames)
    assert not any(again.total(exact, above(cut)).blurred for cut in (0, 0.6, -0.7))
    assert next_round(first, frames).total(exact, above(0.05)).blurred


def test_the_table_of_a_second_subgroup_is_blurred():
    def table(cut):
        def release(cohort):
            rows = cohort.column("x") > cut
            return ExactSum({"events": Cells(np.where(rows, cohort.event, -1), (2,))}, among=(str(cut), rows))

        return choose(release)

    sites = study_of(spread([0] * 5)).sites
    assert [sites.total(exact, table(cut)).blurred for cut in (0, 0.6)] == [False, True]


def test_the_blur_of_two_subgroups_does_not_cancel():
    frames = spread([0] * 5)
    x = pd.concat(X for X, _ in frames.values()).x
    first = study_of(frames)
    first.sites.total(exact, above(-1))
    wide, narrow = (next_round(first, frames).total(exact, above(cut))["x"].item() for cut in (0, 0.05))
    assert abs(wide - narrow - x[x.between(0, 0.05)].sum()) > 0.1


def by_feature(name):
    def release(cohort):
        group = cohort.column(name).astype(int)
        return ExactSum({"x": Cells(group, (2,), cohort.time[:, None])}, features=[name])

    return choose(release)


def marked_above(frames, cut, *, reverse=False):
    return {name: (X.assign(mark=1.0 * ((X.x > cut) != reverse)), y) for name, (X, y) in frames.items()}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("moved", "blurred"), [(1, True), (4, True), (30, False)])
def test_groups_that_differ_from_an_earlier_rounds_by_a_few_patients_are_blurred(moved, blurred, reverse):
    frames = spread([0] * 5)
    x = np.sort(pd.concat(X for X, _ in frames.values()).x)
    first = study_of(marked_above(frames, x[100]))
    assert not first.sites.total(exact, by_feature("mark")).blurred
    later = marked_above(frames, x[100 + moved], reverse=reverse)
    for _ in range(2):
        total = next_round(first, later).total(exact, by_feature("mark"))
        error = abs(total["x"][1, 1] - sum(X.mark @ y["time"] for X, y in later.values()))
        assert total.blurred == blurred
        assert error > 0.1 if blurred else error < 1e-6


def test_a_corrected_cell_blurs_the_sums_that_read_it():
    def of(name):
        return choose(
            lambda cohort: ExactSum({"sum": Products(cohort.column(name)[:, None])}, features=[name])
        )

    frames = spread([9, 9])
    first = study_of(frames)
    assert not any(first.sites.total(exact, of(name)).blurred for name in ("x", "mark"))
    frames["s1"][0].loc[3, "x"] = 2.5
    later = next_round(first, frames)
    assert [later.total(exact, of(name)).blurred for name in ("x", "mark")] == [True, False]


def test_the_variance_factor_is_what_blurring_adds():
    errors = []
    for seed in range(150):
        frames = {"a": hospital(200, 60, seed=seed), "b": hospital(30, 6, seed=seed)}
        first = study_of(frames)
        assert first.sites.total(exact, model(terms=2)).variance_factor == 1
        X, y = frames["a"]
        total = next_round(first, {"a": (X, y)}).total(exact, model(terms=2))
        errors.append((total["score"].item() - X.x @ y["event"]) ** 2 / (X.x**2 @ y["event"]))
    assert total.variance_factor > 1.1
    assert np.mean(errors) == pytest.approx(total.variance_factor - 1, rel=0.3)


def test_unrelated_groups_of_like_size_are_no_twins_in_a_binary_study():
    X, y = hospital(120, 40, marked=60)
    first = study_of({"a": (X, y["event"])})
    first.sites.total(exact, by_feature("mark"))
    other = X.groupby(y["event"]).mark.transform(np.random.default_rng(0).permutation)
    other.iloc[0] = 1 - other.iloc[0]
    assert (
        not next_round(first, {"a": (X.assign(mark=other), y["event"])})
        .total(exact, by_feature("mark"))
        .blurred
    )
