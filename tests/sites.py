"""Small simulated sites for tests of the core."""

import numpy as np
import pandas as pd
from sksurv.util import Surv

from fedsurv._memory import open_study


def simulate(patients, seed=0, whole_days=False):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(patients, 3)), columns=["a", "b", "c"])
    event_time = 100 * rng.exponential(size=patients) * np.exp(0.5 * X.b - X.a).to_numpy()
    censoring = rng.uniform(0, 300, patients)
    time = np.minimum(event_time, censoring)
    return X, Surv.from_arrays(event_time <= censoring, np.ceil(time) if whole_days else time)


def one_site(X, y, **options):
    return open_study({"north": (X, y)}, [], random_state=0, **options).transport.gates["north"].site
