"""Whole rounds in memory, stage by stage, with every analysis."""

import json
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.cohorts import Federation, scatter, simulate
from benchmarks.speed.timing import allocated, figure, in_new_process, ratio
from benchmarks.tables import print_table
from federation.protocol.memory import MemoryTransport
from federation.protocol.sites import EncodedRequest, Sites
from federation.reporting import render_report
from federation.round import allowed_steps, run_round
from federation.study.dictionary import Study
from fedsurv._memory import open_study

STAGES = {
    "round": "Align",
    **dict.fromkeys(("marginals", "follow_up", "characteristics"), "Describe"),
    "describe": "Describe",
    "forest.shapes": "Forest: train",
    "forest.evaluate": "Forest: evaluate, with importance",
    "forest": "Forest: fit leaves and filter",
    "rules.evaluate": "Rules: evaluate, with local fits",
    "rules": "Rules: fit",
    "causal": "Causal",
}
"""By step, or else by analysis."""
REPORT = "Report"
CONFOUNDERS = ["x0", "x1", "x2", "x3", "x4"]
HORIZONS = (0.2, 0.5)
ANALYSES = {
    "forest": {},
    "rules": {},
    "causal": {"treatment": "drug", "target": "s00", "confounders": CONFOUNDERS},
}


def stage_of(step: str) -> str:
    analysis = step.partition(".")[0]
    return STAGES.get(step, STAGES.get(analysis, analysis))


def hospitals(count: int, rows: int, features: int) -> Federation:
    """All hold a treatment, `drug`, and its confounders. Each lacks its own 35% of the other features."""
    rng = np.random.default_rng(0)
    X, y = simulate(count * rows, features)
    common = X[CONFOUNDERS].assign(drug=(rng.logistic(size=len(X)) < 0.5 * X["x0"]).astype(int))
    sites = scatter((X.drop(columns=CONFOUNDERS).iloc[:, 1:], y), count, 0.35, rng)
    return {name: (own.join(common), y) for name, (own, y) in sites.items()}


class Round(MemoryTransport):
    """A round that keeps accounts. A stage includes the coordinator's work that leads up to its requests."""

    def __init__(self, frames: Federation, like: Study | None = None) -> None:
        """`like` gives the horizons and analyses."""
        horizons, analyses = (like.horizons, like.analyses) if like else (HORIZONS, ANALYSES)
        local = open_study(frames, allowed_steps(), random_state=0, horizons=horizons)
        self.gates = local.transport.gates
        self.study = local.sites.study.model_copy(update={"analyses": analyses})
        self.seconds: dict[str, float] = {}
        self.allocated: dict[str, int] = {}
        """The most bytes that a stage adds to those held at its start, if `tracemalloc` is tracing."""
        self.stored = 0
        """The bytes of all requests and replies, which is what a store would hold."""

    def run(self) -> "Round":
        self._started, self._held = time.process_time(), tracemalloc.get_traced_memory()[0]
        results = run_round(Sites(self.study, self, self.study.sites, round=1, nonce="nonce"))
        self.page = render_report(json.loads(json.dumps(results)))["report.html"]
        self._close(REPORT)
        return self

    def deliver(self, encoded: EncodedRequest) -> dict[str, bytes]:
        replies = super().deliver(encoded)
        self.stored += len(encoded.data) + sum(map(len, replies.values()))
        self._close(stage_of(encoded.step.name))
        return replies

    def _close(self, stage: str) -> None:
        now, (held, peak) = time.process_time(), tracemalloc.get_traced_memory()
        self.seconds[stage] = self.seconds.get(stage, 0) + now - self._started
        self.allocated[stage] = max(self.allocated.get(stage, 0), peak - self._held)
        self._started, self._held = now, held
        tracemalloc.reset_peak()


def warm_up() -> None:
    """Import every module and load, or compile, every kernel."""
    for model in Round(hospitals(2, 200, 8)).run().gates["s00"].models.values():
        model.predict_survival_function(hospitals(2, 200, 8)["s00"][0])


def tenfold(smoke: bool) -> None:
    warm_up()
    sizes, times, memory = (200, 300) if smoke else (5_000, 50_000), [], []
    for rows in sizes:
        frames = hospitals(2, rows, 20)
        times.append(Round(frames).run().seconds)
        allocated((traced := Round(frames)).run)
        memory.append({stage: size / 1e6 for stage, size in traced.allocated.items()})
    table = [[stage, *_growth(stage, *times), *_growth(stage, *memory)] for stage in times[0]]
    small, large = (f"{rows:,}" for rows in sizes)
    columns = [f"{small} rows, CPU s", f"{large}, CPU s", "Ratio", f"{small}, MB", f"{large}, MB", "Ratio"]
    print_table("Ten times the rows at each of two sites, 20 features", ["Stage", *columns], table)


def _growth(stage: str, small: dict[str, float], large: dict[str, float]) -> list[str]:
    return [figure(small[stage]), figure(large[stage]), ratio(large[stage], small[stage])]


def _accounts(count: int, rows: int, features: int) -> dict[str, float]:
    warm_up()
    done = Round(hospitals(count, rows, features)).run()
    accounts = {f"{stage}, CPU s": taken for stage, taken in done.seconds.items()}
    accounts |= {"Whole round, CPU s": sum(done.seconds.values()), "Store, MB": done.stored / 1e6}
    accounts["Store per site, MB"] = done.stored / 1e6 / count
    with TemporaryDirectory() as folder:
        for name, model in done.gates["s00"].models.items():
            model.save(path := Path(folder) / name)
            accounts[f"A site's {name}, kB"] = path.stat().st_size / 1e3
    return accounts | {"report.html, kB": len(done.page) / 1e3}


def shapes(smoke: bool) -> None:
    studies = [(3, 200, 8)] if smoke else [(2, 300, 8), (10, 300, 20), (100, 300, 20), (3, 300, 5_000)]
    found = []
    for study in studies:
        accounts, peak = in_new_process(_accounts, *study)
        found.append(accounts | {"Peak memory, MB": peak / 1e6})
    columns = [f"{count} sites x {rows} rows x {features:,} features" for count, rows, features in studies]
    table = [[name, *(figure(accounts[name]) for accounts in found)] for name in found[0]]
    print_table("Many sites and many features, all in one process", ["", *columns], table)
