"""Simulated follow-up, dealt out to sites."""

import numpy as np
import pandas as pd
from sksurv.nonparametric import kaplan_meier_estimator

import fedsurv
from fedsurv._memory import open_study


def follow_up(patients, seed=0):
    rng = np.random.default_rng(seed)
    event_time, censoring = rng.exponential(800, patients), rng.uniform(0, 2500, patients)
    return np.minimum(event_time, censoring), (event_time <= censoring).astype(int)


def pooled(time, event, at):
    times, survival = kaplan_meier_estimator(np.asarray(event) == 1, time)
    return np.append(1, survival)[np.searchsorted(times, at, side="right")]


def dealt(time, event, entry=None, X=None, sites=4):
    X = pd.DataFrame({"x": np.arange(len(time)) % 7.0}) if X is None else X.reset_index(drop=True)
    time, event = np.asarray(time), np.asarray(event)
    return {
        f"site{k}": (
            X[k::sites],
            fedsurv.outcome(time[k::sites], event[k::sites], None if entry is None else entry[k::sites]),
        )
        for k in range(sites)
    }


def opened(frames, steps, random_state=0, **options):
    confirmed = dict.fromkeys(frames, "*")
    return open_study(frames, steps, random_state=random_state, confirmed=confirmed, **options)
