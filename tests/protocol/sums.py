"""Steps whose release a test chooses, so that the gate can be tried by itself."""

import numpy as np
import pandas as pd

import fedsurv
from federation.protocol.memory import MemoryTransport
from federation.protocol.messages import Message
from federation.protocol.noise import Budget
from federation.protocol.participants import OPENING, introduce_sites
from federation.protocol.releases import ExactSum, NoisySum
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step
from fedsurv._memory import open_study

BUDGET = Budget("test", 1)
_RELEASES = {}


class Choice(Message):
    name: str


@step("test.exact")
def exact(site: Site, request: Choice) -> ExactSum:
    return _RELEASES[request.name](site.cohort)


@step("test.noisy", budget=BUDGET)
def noisy(site: Site, request: Choice) -> NoisySum:
    return _RELEASES[request.name](site.cohort)


def choose(release, name="release"):
    _RELEASES[name] = release
    return Choice(name=name)


def hospital(patients, events, marked=0, seed=0):
    """The first `marked` patients have `mark` 1."""
    rng = np.random.default_rng([seed, patients, events])
    X = pd.DataFrame({"x": rng.normal(size=patients), "mark": 1.0 * (np.arange(patients) < marked)})
    return X, fedsurv.outcome(rng.uniform(1, 100, patients), rng.permutation(patients) < events)


def study_of(frames, steps=(exact, noisy), random_state=0, **options):
    features = {
        "x": fedsurv.Feature(type="number", range=(-9, 9)),
        "mark": fedsurv.Feature(type="number", range=(0, 1), integer=True),
    }
    confirmed = dict.fromkeys(frames, "*")
    return open_study(
        frames, steps, random_state=random_state, features=features, confirmed=confirmed, **options
    )


def next_round(earlier, frames):
    """Another round, at sites that remember the `earlier` one."""
    gates = earlier.transport.gates
    members = []
    for name, gate in study_of(frames).transport.gates.items():
        kept = {"records": gates[name].site.records} if name in gates else {}
        members.append(Site(**vars(gate.site) | kept | {"memory": {}}))
    sites = Sites(members[0].study, MemoryTransport(members, [*OPENING, exact, noisy]), frames, 2, "next")
    introduce_sites(sites)
    return sites
