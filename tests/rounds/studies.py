"""Study folders for the tests of rounds, with markers planted in every site's data."""

import numpy as np
import pandas as pd
import yaml

SITES = ("east", "north", "south")
ID_MARKER = "PATIENT-ZQX"
TIME_MARKER = 1234.56789
CELL_MARKER = "MALFORMED-ZQX"

FEATURES = {
    "age": {"type": "number", "range": [0, 120]},
    "size": {"type": "number", "range": [0, 200]},
    "grade": {"type": "category", "levels": ["low", "high"]},
}
COLUMNS = {"east": ("age", "size", "grade"), "north": ("age", "size"), "south": ("age", "grade")}


def patients(count, seed):
    rng = np.random.default_rng(seed)
    age, size, high = rng.uniform(30, 90, count), rng.uniform(5, 90, count), rng.random(count) < 0.4
    time = rng.exponential(1500 * np.exp(-(age - 60) / 25 - (size - 45) / 60 - 0.6 * high))
    censoring = rng.uniform(500, 3000, count)
    return pd.DataFrame(
        {
            "id": [f"{ID_MARKER}-{seed}-{row}" for row in range(count)],
            "days": np.minimum(time, censoring).round(3) + 1,
            "died": (time < censoring).astype(int),
            "age": age.round(1),
            "size": size.round(1),
            "grade": np.where(high, "high", "low"),
        }
    )


def write_study(folder, name="trial", analyses=None, **keys):
    """Write study.yaml, a site file and a table for each site, and return the path of the first."""
    (folder / "sites").mkdir(parents=True)
    study = {
        "name": name,
        "sites": list(SITES),
        "horizons": [365, 1000],
        "features": FEATURES,
        "analyses": {"forest": {"n_estimators": 10}} if analyses is None else analyses,
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study | keys))
    for seed, site in enumerate(SITES):
        table = patients(200, seed)
        table.loc[0, ["days", "died"]] = TIME_MARKER, 1
        table.to_csv(folder / "sites" / f"{site}.csv", index=False)
        site_file = {
            "name": site,
            "data": f"{site}.csv",
            "id": "id",
            "outcome": {"event": "died", "time": "days"},
            "columns": {column: column for column in COLUMNS[site]},
        }
        (folder / "sites" / f"{site}.yaml").write_text(yaml.safe_dump(site_file))
    return folder / "study.yaml"


def edit(path, **keys):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | keys))


def site_file(study, site):
    return study.parent / "sites" / f"{site}.yaml"


def table_file(study, site):
    return study.parent / "sites" / f"{site}.csv"


def add_patients(study, site, count, seed):
    path = table_file(study, site)
    pd.concat([pd.read_csv(path), patients(count, seed)]).to_csv(path, index=False)


def spoil_cell(study, site):
    """Put text in a numeric column, and return the function that takes it out again."""
    path = table_file(study, site)
    original = path.read_bytes()
    table = pd.read_csv(path).astype({"age": object})
    table.loc[3, "age"] = CELL_MARKER
    table.to_csv(path, index=False)
    return lambda: path.write_bytes(original)
