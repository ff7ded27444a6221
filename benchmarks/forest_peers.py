"""Other survival forests, behind one interface. A peer that is not installed is skipped."""

import shutil
import subprocess
import tempfile
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cohorts import Federation, Rows

HAS_FEDERATED_RSF = find_spec("federated_rsf") is not None
"""Install it with `pip install --no-deps federated-rsf`."""

# Each grows on 63.2% of the rows, tries 4 features at a split and stops at leaves of 5, on one thread.
_R_FORESTS = {
    "grf": (
        """survival_forest(as.matrix(train[features]), train$time, train$event, num.trees = trees, mtry = 4,
        min.node.size = 5, sample.fraction = 0.632, honesty = FALSE, fast.logrank = TRUE, num.threads = 1,
        failure.times = quantile(train$time[train$event == 1], (0:63) / 63),
        compute.oob.predictions = FALSE, seed = 1)""",
        "-rowSums(predict(forest, as.matrix(test), num.threads = 1)$predictions)",
    ),
    "randomForestSRC": (
        """rfsrc(Surv(time, event) ~ ., train, ntree = trees, mtry = 4, nodesize = 5, perf.type = "none")""",
        "predict(forest, test)$predicted",
    ),
    "ranger": (
        """ranger(dependent.variable.name = "time", status.variable.name = "event", data = train, mtry = 4,
        num.trees = trees, min.bucket = 5, replace = FALSE, time.interest = 64, oob.error = FALSE,
        num.threads = 1)""",
        "rowSums(predict(forest, test, num.threads = 1)$chf)",
    ),
}


@cache
def has_r_package(name: str) -> bool:
    command = ["Rscript", "-e", f"library({name})"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def r_forest(package: str, training: Rows, X_test: pd.DataFrame, trees: int) -> tuple[float, np.ndarray]:
    """The CPU seconds of fitting, and the test rows' risk."""
    fit, predict = _R_FORESTS[package]
    script = f"""
        options(rf.cores = 1, mc.cores = 1); set.seed(1); library({package}); trees <- {trees}
        train <- read.csv("train.csv"); test <- read.csv("test.csv"); features <- names(test)
        seconds <- system.time(forest <- {fit})
        write(c(seconds[["user.self"]] + seconds[["sys.self"]], {predict}), "out.txt", 1)
    """
    X, y = training
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        X.assign(time=y["time"], event=y["event"].astype(int)).to_csv(folder / "train.csv", index=False)
        X_test.to_csv(folder / "test.csv", index=False)
        (folder / "fit.R").write_text(script)
        subprocess.run(["Rscript", "fit.R"], cwd=folder, check=True, capture_output=True)
        numbers = np.loadtxt(folder / "out.txt")
    return float(numbers[0]), numbers[1:]


def one_hot(X: pd.DataFrame) -> pd.DataFrame:
    return pd.get_dummies(X, drop_first=True, dtype=float)


def federated_rsf(training: Federation, held_out: Federation) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each site's local and federated risk for its held-out rows, with the paper's settings."""
    from federated_rsf.models import FederatedRandomSurvivalForest, LocalRandomSurvivalForest

    columns = sorted({column for X, _ in training.values() for column in one_hot(X)})
    forests = {
        name: LocalRandomSurvivalForest(
            n_estimators=100, min_samples_leaf=3, update_method="all", random_state=seed
        ).fit(one_hot(X).reindex(columns=columns), y)
        for seed, (name, (X, y)) in enumerate(training.items())
    }
    tests = {name: one_hot(X).reindex(columns=columns) for name, (X, _) in held_out.items()}
    with warnings.catch_warnings(action="ignore"):
        local = {name: forest.predict(tests[name]) for name, forest in forests.items()}
        FederatedRandomSurvivalForest(local_models=list(forests.values())).distribute_trees()
        return {
            name: (local[name], forest.use_federated_estimators().predict(tests[name]))
            for name, forest in forests.items()
        }
