"""Simulated hospital exports, and the short way from them to cohorts."""

import numpy as np
import pandas as pd
import pytest
import yaml

from federation.errors import InputError
from federation.intake.alignment import read_cohort
from federation.intake.drafting import Request, draft_study
from federation.study.files import load_site_file, load_study, local_site_files


def patients(count=80, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "patient_id": [f"P{seed}-{row:04}" for row in range(count)],
            "age": rng.integers(30, 90, count),
            "size": rng.lognormal(3, 0.5, count).round(2),
            "marker": rng.normal(0, 3, count).round(3),
            "grade": rng.choice(["low", "middle", "high"], count),
            "smoker": rng.integers(0, 2, count),
            "status": rng.integers(0, 2, count),
            "time": rng.exponential(900, count).round(),
        }
    )
    table.loc[3, "size"] = table.loc[5, "grade"] = np.nan
    return table


def draft(folder, tables, **options):
    """Save `{site: table}` as CSV, and draft `folder/study` from those files."""
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    request = Request(**{"event": "status", "time": "time"} | options)
    return draft_study([folder / f"{name}.csv" for name in tables], folder / "study", request)


def align(study_path, site="north", **changes):
    site_file = load_site_file(local_site_files(study_path)[site])
    return read_cohort(site_file.model_copy(update=changes), load_study(study_path))


def edit(path, change):
    content = yaml.safe_load(path.read_text())
    change(content)
    path.write_text(yaml.safe_dump(content, sort_keys=False))


def edit_site(study_path, change, site="north"):
    edit(study_path.parent / "sites" / f"{site}.yaml", change)


def refusal(work, *arguments, **options):
    with pytest.raises(InputError) as caught:
        work(*arguments, **options)
    return caught.value


def assert_same_patients(one, other):
    for name in ("X", "event", "time"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))
