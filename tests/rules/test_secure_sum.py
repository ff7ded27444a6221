import numpy as np
import pandas as pd
import pytest
from scipy import stats

from federation.errors import InputError, ProtocolError
from federation.protocol.messages import Float64s, Message, Nothing
from federation.protocol.secure_sum import RESOLUTION, Masked, mask, neighbours, share_key, unmask
from federation.protocol.site import Site
from federation.protocol.steps import Release, step
from fedsurv._memory import open_study


class Values(Message):
    vector: Float64s
    matrix: Float64s


def values_of(name):
    rng = np.random.default_rng(int(name[1:]))
    return Values(vector=rng.normal(0, 1e4, 7), matrix=rng.normal(size=(2, 3)))


@step("test.values", stage="train", summed=True)
def report_values(site: Site, request: Nothing) -> Release[Values]:
    return Release(values_of(site.name), None)


def study_of(count):
    rows = (pd.DataFrame({"x": np.arange(10.0)}), np.arange(10) % 2)
    return open_study({f"s{number:02}": rows for number in range(count)}, [report_values], random_state=0)


@pytest.fixture
def three():
    sites = {name: gate.site for name, gate in study_of(3).transport.gates.items()}
    return sites, {name: share_key.run(site, Nothing()).message.key for name, site in sites.items()}


@pytest.mark.parametrize("count", [1, 2, 3, 9, 10, 25])
def test_masks_cancel_in_the_total(count):
    sites = study_of(count).sites
    for names in (sites.names, sites.names[::2]):
        total = sites.total(report_values, Nothing(), only=names)
        for field, array in total:
            expected = sum(getattr(values_of(name), field) for name in names)
            np.testing.assert_allclose(array, expected, rtol=0, atol=count * RESOLUTION)


@pytest.mark.parametrize("count", [2, 9, 10, 100])
def test_every_site_has_up_to_eight_neighbours_who_agree(count):
    names = [f"s{number}" for number in range(count)]
    ring = {name: neighbours(name, names) for name in names}
    assert {len(others) for others in ring.values()} == {min(count - 1, 8)}
    assert all(name in ring[other] for name in names for other in ring[name])


def words(three, site, vector, request="request"):
    sites, keys = three
    return mask(sites[site], Values(vector=vector, matrix=np.empty(0)), keys, request).arrays["vector"]


def is_uniform(array):
    return stats.chisquare(np.bincount(array.view(np.uint8), minlength=256)).pvalue > 1e-3


def test_a_masked_reply_is_uniform_whatever_its_values(three):
    values = np.random.default_rng(0).normal(size=20_000)
    for vector in (np.zeros_like(values), np.full_like(values, 1e6), values):
        assert is_uniform(words(three, "s00", vector))
    assert abs(stats.spearmanr(values, words(three, "s00", values).view(np.int64)).statistic) < 0.03


def test_neither_two_requests_nor_a_partial_sum_cancel_a_mask(three):
    zeros = np.zeros(20_000)
    assert is_uniform(words(three, "s00", zeros, "first") - words(three, "s00", zeros, "second"))
    assert is_uniform(words(three, "s00", zeros) + words(three, "s01", zeros))
    assert not sum(words(three, site, zeros) for site in ("s00", "s01", "s02")).any()


def test_repeating_a_request_changes_the_masked_replies():
    study, seen = study_of(3), []
    deliver = study.transport.deliver
    study.transport.deliver = lambda letters: seen.append(deliver(letters)) or seen[-1]
    totals = [study.sites.total(report_values, Nothing()).vector for _ in range(2)]
    np.testing.assert_array_equal(*totals)
    first, second = (np.frombuffer(replies["s00"], np.uint8) for replies in seen[-2:])
    # The request's hash, which each reply quotes, accounts for at most 64 of these.
    assert np.count_nonzero(first != second) > 64 + 80


def test_a_value_that_could_wrap_around_is_refused(three):
    with pytest.raises(InputError, match="too large"):
        words(three, "s00", np.array([2e10]))


@pytest.mark.parametrize("key", ["00" * 32, "not hex", "ab"])
def test_an_unusable_public_key_is_refused(three, key):
    sites, keys = three
    with pytest.raises(ProtocolError, match="invalid public key for site s01"):
        words((sites, keys | {"s01": key}), "s00", np.zeros(3))


def test_a_reply_of_another_shape_names_its_site():
    def reply(size):
        return Masked(arrays={"vector": np.zeros(size, np.uint64), "matrix": np.zeros(1, np.uint64)})

    with pytest.raises(ProtocolError, match="Site b"):
        unmask(Values, {"a": reply(2), "b": reply(3)})
