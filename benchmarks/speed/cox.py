"""Cox regression beside R's coxph and lifelines, which fit the pooled rows."""

import shutil
import subprocess
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import fedsurv
from benchmarks.speed.timing import figure, ratio, seconds, timed
from benchmarks.tables import print_table
from federation.protocol.participants import OPENING

SITES, TERMS, REPEATS = 5, 25, 3

_R = f"""
library(survival)
rows <- read.csv("rows.csv")
formula <- reformulate(c(paste0("x", 1:{TERMS}), "strata(site)"), "Surv(time, event)")
taken <- replicate({REPEATS}, sum(system.time(fit <<- coxph(formula, rows))[1:2]))
cat(min(taken), format(coef(fit), digits = 15))
"""


def cox(smoke: bool) -> None:
    table, patients = [], 1_000 if smoke else 100_000
    for effects, spread in (("weak", 0.1), ("strong", 0.3)):
        rng = np.random.default_rng(0)
        X = pd.DataFrame(
            rng.normal(size=(patients, TERMS)), columns=[f"x{term + 1}" for term in range(TERMS)]
        )
        onset = 1000 * rng.exponential(size=patients) * np.exp(-X.to_numpy() @ rng.normal(0, spread, TERMS))
        censoring = 1500 * rng.exponential(size=patients)
        rows = X.assign(
            time=np.ceil(np.minimum(onset, censoring)),
            event=1 * (onset <= censoring),
            site=np.arange(patients) % SITES,
        )
        sites = {
            name: (own[X.columns], fedsurv.outcome(own.time, own.event)) for name, own in rows.groupby("site")
        }
        fit = partial(fedsurv.fit_cox, sites, list(X), random_state=0)
        found, ours = fit(), seconds(fit, REPEATS)
        whole = seconds(lambda fit=fit: fit().results_, REPEATS)
        cells = [effects, figure(ours), figure(whole), found.results_.round_trips + len(OPENING)]
        for peer in (_coxph(rows), _lifelines(rows)):
            apart = peer and np.abs(peer[1] - found.summary_.coef.to_numpy()).max()
            cells.append(
                f"{figure(peer[0])} ({ratio(peer[0], ours)}; {apart:.0e})" if peer else "not installed"
            )
        table.append(cells)
    print_table(
        f"Cox regression, {patients:,} patients x {TERMS} terms at {SITES} sites: CPU seconds "
        "(their ratio; the largest difference in a coefficient)",
        [
            "Effects",
            "fedsurv",
            "And then unadjusted ratios and tests",
            "Round trips, with the opening",
            "R coxph",
            "lifelines",
        ],
        table,
    )


def _coxph(rows: pd.DataFrame) -> tuple[float, np.ndarray] | None:
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        done = subprocess.run(["Rscript", "-e", _R], cwd=folder, check=True, capture_output=True, text=True)
    taken, *coefficients = map(float, done.stdout.split())
    return taken, np.array(coefficients)


def _lifelines(rows: pd.DataFrame) -> tuple[float, np.ndarray] | None:
    if not find_spec("lifelines"):
        return None
    from lifelines import CoxPHFitter

    runs = [timed(lambda: CoxPHFitter().fit(rows, "time", "event", strata="site")) for _ in range(REPEATS)]
    return min(taken for taken, _ in runs), runs[0][1].params_.to_numpy()
