import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from federation.errors import PolicyError, ProtocolError
from federation.protocol import messages
from federation.protocol.messages import Float64s, Int16s, Message, Nothing, decode, encode
from federation.protocol.releases import Statement
from federation.protocol.site import Site
from federation.protocol.steps import step
from federation.study.policy import Policy
from fedsurv._memory import open_study
from tests.protocol.sums import hospital, study_of
from tests.sites import one_site, simulate


class Sample(Message):
    name: str
    values: Float64s
    codes: dict[str, Int16s]


class Mean(Message):
    value: float


@step("test.mean_time")
def mean_time(site: Site, request: Nothing) -> Statement[Mean]:
    return Statement(Mean(value=site.cohort.time.mean()), behind=[np.ones(len(site.cohort), dtype=bool)])


SAMPLE = Sample(name="a", values=np.eye(3), codes={"x": [1, 2]})


@given(st.text(), st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_a_message_survives_encoding(name, values):
    received = decode(Sample, encode(Sample(name=name, values=values, codes={"k": [-3]})), "Site a")
    assert (received.name, received.values.tolist(), received.codes["k"].tolist()) == (name, values, [-3])


@pytest.mark.parametrize("fields", [{"values": [np.nan]}, {"values": ["1"]}, {"codes": {"x": [2**15]}}])
def test_an_array_that_is_not_finite_or_does_not_fit_is_refused(fields):
    with pytest.raises(ValidationError):
        Sample(**dict(SAMPLE) | fields)


@pytest.mark.parametrize(
    "data", [b"", encode(SAMPLE)[:-1], pickle.dumps(dict(SAMPLE)), encode(Mean(value=1))]
)
def test_damaged_or_foreign_bytes_are_refused(data):
    with pytest.raises(ProtocolError, match="Site north"):
        decode(Sample, data, "Site north")


@given(st.integers(0, len(encode(SAMPLE)) - 1), st.integers(0, 255))
def test_an_altered_byte_gives_a_valid_message_or_a_protocol_error(position, byte):
    data = bytearray(encode(SAMPLE))
    data[position] = byte
    try:
        assert np.isfinite(decode(Sample, bytes(data), "Site a").values).all()
    except ProtocolError as error:
        assert "Site a" in str(error)


def test_another_format_and_an_oversized_message_are_named(monkeypatch):
    data = encode(SAMPLE)
    monkeypatch.setattr(messages, "FORMAT", 2)
    with pytest.raises(ProtocolError, match="format 1, not 2"):
        decode(Sample, data, "Site a")
    monkeypatch.setattr(messages, "MAX_BYTES", 10)
    with pytest.raises(ProtocolError, match="limit"):
        decode(Sample, data, "Site a")


def test_the_gate_withholds_a_small_cell_and_a_step_that_is_not_allowed():
    frames = {"large": simulate(50), "tiny": simulate(4)}
    sites = open_study(frames, [mean_time], random_state=0).sites
    assert sites.ask(mean_time, Nothing(), only=["large"])["large"].value == pytest.approx(
        frames["large"][1]["time"].mean(), abs=0.05
    )
    with pytest.raises(PolicyError, match="Site tiny"):
        sites.ask(mean_time, Nothing())
    with pytest.raises(PolicyError, match="does not allow"):
        open_study(frames, [], random_state=0).sites.ask(mean_time, Nothing())


def test_a_count_is_hidden_when_it_or_its_complement_is_small():
    assert [Policy().count(count, out_of=20) for count in (0, 4, 5, 15, 16, 20)] == [0, None, 5, 15, None, 20]


def test_folds_are_balanced_within_the_outcome():
    site = one_site(*simulate(103))
    for rows in (site.cohort.event, ~site.cohort.event):
        assert np.ptp(np.bincount(site.folds(5)[rows])) <= 1


def test_a_statement_is_rounded():
    X, y = simulate(50)
    said = open_study({"north": (X, y)}, [mean_time], random_state=0).sites.ask(mean_time, Nothing())
    assert said["north"].value == float(f"{y['time'].mean():.3g}")


def test_no_site_is_alone_in_withholding_its_events():
    frames = {"a": hospital(40, 2), "b": hospital(40, 20), "c": hospital(40, 21)}
    study = study_of(frames)
    assert [profile.events for profile in study.profiles.values()] == [None, 20, None]
    assert study.sites.size.events <= 43
