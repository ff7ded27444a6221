"""How often the unit check stops a two-site study, for mistaken units and for honest differences."""

from typing import Any

import numpy as np

from federation.errors import InputError
from federation.intake.cohort import Cohort
from federation.intake.inputs import Inputs
from federation.protocol.memory import MemoryTransport
from federation.protocol.participants import OPENING, introduce_sites
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.study.dictionary import Feature, Study
from federation.study.policy import Policy

NUMBER = Feature(type="number", range=(0, 1), strict=False)
MISTAKES: dict[str, dict[str, float]] = {
    "months for days": {"time_scale": 1 / 30.4},
    "years for days": {"time_scale": 1 / 365.25},
    "years for months": {"time_scale": 1 / 12},
    "weeks for days": {"time_scale": 1 / 7},
    "cm for mm": {"size_scale": 0.1},
}
DIFFERENCES: dict[str, dict[str, float]] = {
    "none": {},
    "threefold hazard": {"hazard": 3},
    "a tenth of the follow-up": {"follow_up": 365},
    "both of those": {"hazard": 3, "follow_up": 365},
    "tumours three times as large": {"size_scale": 3},
    "a mean shifted by five standard deviations": {"shift": 5},
}


def simulate_site(
    rng: np.random.Generator,
    patients: int,
    hazard: float = 1,
    follow_up: float = 3650,
    time_scale: float = 1,
    size_scale: float = 1,
    shift: float = 0,
    genes: int = 0,
) -> Cohort:
    """Genes, alternately raw and standardised, each have a batch effect of their own at every site."""
    event_time = rng.exponential(1800 / hazard, patients)
    censoring = rng.uniform(0.1, 1, patients) * follow_up
    columns = {
        "size": rng.lognormal(3.1, 0.5, patients).round() * size_scale,
        "score": rng.normal(shift, 1, patients),
        "receptor": np.floor(rng.lognormal(3.5, 1.8, patients)),
        "nodes": rng.geometric(0.25, patients) - 1.0,
    }
    for gene in range(genes):
        expression = rng.normal(rng.normal(0, 0.6), 1.2, patients)
        columns[f"gene{gene}"] = np.exp(expression + gene % 7) if gene % 2 else expression
    time = np.minimum(event_time, censoring) * time_scale
    return Cohort.build(dict.fromkeys(columns, NUMBER), columns, event_time <= censoring, time)


def objections(*cohorts: Cohort) -> list[str]:
    """What the opening of a round says of these sites."""
    names = [str(number) for number in range(len(cohorts))]
    study = Study(name="units", sites=tuple(names), features=cohorts[0].features)
    secret = cohorts[0].row_hashes.tobytes()
    members = [
        Site(name, study, cohort, Inputs(site=name, features={}), Policy(), secret)
        for name, cohort in zip(names, cohorts, strict=True)
    ]
    try:
        introduce_sites(Sites(study, MemoryTransport(members, OPENING), names, round=1, nonce="units"))
    except InputError as error:
        return str(error).splitlines()
    return []


def share_stopped(patients: int, studies: int, seed: int, **difference: Any) -> float:
    rng = np.random.default_rng(seed)
    pairs = (
        (simulate_site(rng, patients), simulate_site(rng, patients, **difference)) for _ in range(studies)
    )
    return sum(bool(objections(*pair)) for pair in pairs) / studies


def main() -> None:
    sizes = (20, 50, 300)
    print("| The second site | " + " | ".join(f"{size} patients a site" for size in sizes) + " |")
    print("|---" * (1 + len(sizes)) + "|")
    for kind, cases in (("Mistake", MISTAKES), ("Honest", DIFFERENCES)):
        for name, difference in cases.items():
            shares = (f"{share_stopped(size, 400, seed=size, **difference):.1%}" for size in sizes)
            print(f"| {kind}: {name} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
