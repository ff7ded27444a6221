import numpy as np
import pytest
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

import fedsurv
from tests.sites import simulate


def test_a_new_site_without_events_does_not_promise_survival():
    X, y = simulate(500)
    young = simulate(12, seed=1)[0], Surv.from_arrays(np.zeros(12, dtype=bool), np.linspace(0.5, 3, 12))
    sites = {"old": (X, y), "young": young}
    model = fedsurv.fit_rules(sites, confirmed={"young": ["time"]}, random_state=0)["young"]
    times, survival = kaplan_meier_estimator(y["event"], y["time"])
    assert model.survival_at(X, [100]).mean() == pytest.approx(survival[times <= 100][-1], abs=0.1)
