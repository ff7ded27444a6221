import pytest

from tests.report.studies import HOSTILE, WORLD, run, simulated, worldwide


@pytest.fixture(scope="session")
def hostile():
    """All three analyses, on sites, features and levels whose names are markup, formulas and mathtext."""
    frames = simulated(dict.fromkeys(HOSTILE["sites"], 160))
    for name, (X, y) in frames.items():
        X = X.assign(stage=X.stage.map(dict(zip(["I", "II", "III"], HOSTILE["levels"], strict=True))))
        frames[name] = X.set_axis([HOSTILE["features"][column] for column in X], axis=1), y
    analyses = {
        "forest": {"n_estimators": 20},
        "rules": {"trees": 30},
        "causal": {"treatment": HOSTILE["features"]["drug"], "target": HOSTILE["sites"][0], "models": "cox"},
    }
    return run(
        frames, name="</title><i>study</i>", horizons=(500, 1000), absent=["<u>away</u>"], analyses=analyses
    )


@pytest.fixture(scope="session")
def twenty():
    sizes = {f"Hospital {index:02}": size for index, size in enumerate([2, 8, 14, *range(40, 125, 5)])}
    return run(simulated(sizes), horizons=(1000,), analyses={"forest": {"n_estimators": 10}})


@pytest.fixture(scope="session")
def binary():
    return run(simulated({"large": 400, "small": 90}, binary=True), analyses={"rules": {"trees": 30}})


@pytest.fixture(scope="session")
def world():
    """Every analysis, with competing events, a subgroup and imputation, under long and non-Latin names."""
    terms = ["drug", "age", "stage", "marker", "drug:stage"]
    analyses = {
        "curves": {"by": "stage"},
        "cox": {"terms": terms, "splines": {"age": 3}, "imputations": 2},
        "forest": {"n_estimators": 10},
        "rules": {},
        "causal": {"treatment": "drug", "target": WORLD["sites"][0], "models": "cox"},
    }
    subgroups = {"Patients aged sixty-five or over at diagnosis, 高齢者": "age >= 65"}
    return worldwide(300, competing=True, horizons=(365, 1000, 1825), subgroups=subgroups, analyses=analyses)
