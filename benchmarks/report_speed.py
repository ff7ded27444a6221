"""CPU seconds to describe the participants and render them: `python -m benchmarks.report_speed`."""

import json
import time

import numpy as np

from federation.protocol.memory import MemoryTransport
from federation.protocol.policy import Policy
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.report.render import render_report
from federation.round import allowed_steps, run_round
from federation.study.cohort import Cohort
from federation.study.dictionary import Feature, Study
from federation.study.inputs import Inputs

SHAPES = ((3, 300, 8), (100, 300, 20), (2, 100_000, 20), (2, 1_000_000, 20), (3, 300, 5000), (100, 50, 5000))
"""Sites, rows at each, and features. The first also pays for importing matplotlib."""

NUMBER, CATEGORY = Feature(type="number", range=(-6, 6)), Feature(type="category", levels=("a", "b", "c"))


def member(name: str, study: Study, rows: int, rng: np.random.Generator) -> Site:
    columns = {
        column: rng.integers(3, size=rows).astype(float) if feature.is_category else rng.normal(size=rows)
        for column, feature in study.features.items()
        if rng.random() < 0.9
    }
    cohort = Cohort.build(study.features, columns, rng.random(rows) < 0.5, rng.exponential(1000, rows))
    return Site(name, study, cohort, Inputs(site=name, features=cohort.features), Policy(), rng.bytes(32))


def main() -> None:
    rng = np.random.default_rng(0)
    print("|Sites|Rows each|Features|Roll call and describe|Render|report.html|\n|--:|--:|--:|--:|--:|--:|")
    for sites, rows, width in SHAPES:
        features = {f"x{index}": NUMBER if index % 4 else CATEGORY for index in range(width)}
        study = Study(name="speed", sites=tuple(f"site{index}" for index in range(sites)), features=features)
        transport = MemoryTransport([member(name, study, rows, rng) for name in study.sites], allowed_steps())
        start = time.process_time()
        results = run_round(Sites(study, transport, study.sites, round=1, nonce="nonce"))
        describing = time.process_time() - start
        results = json.loads(json.dumps(results))
        start = time.process_time()
        page = render_report(results)["report.html"]
        rendering = time.process_time() - start
        print(f"|{sites}|{rows:,}|{width:,}|{describing:.2f} s|{rendering:.2f} s|{len(page) / 1e3:.0f} kB|")


if __name__ == "__main__":
    main()
