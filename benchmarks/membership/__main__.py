"""Membership AUC, among all patients / among those with an event: python -m benchmarks.membership --help

At 0.5 nothing is learned. These are tests, not proofs.
"""

import argparse
import math
import time
from itertools import product

from benchmarks.membership.attack import ADDED, EVERYTHING, ROUNDS, later_rounds, one_round
from benchmarks.membership.studies import VARIANTS, Design
from federation.methods.registry import ANALYSES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--events", type=float, nargs="+", default=[0.45, 0.07])
    parser.add_argument("--features", type=int, nargs="+", default=[10, 200])
    parser.add_argument("--analyses", nargs="+", default=list(ANALYSES))
    parser.add_argument("--noise", type=float, default=1, help="the sites' `policy.noise`")
    parser.add_argument("--variant", choices=VARIANTS, help="; ".join(map(": ".join, VARIANTS.items())))
    parser.add_argument("--later", action="store_true", help="attack patients who are added later")
    parser.add_argument("--sample", type=int, default=400, help="patients with an event to attack in all")
    parser.add_argument("--shadows", type=float, default=60, help="CPU seconds for learning from statements")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for patients, share, features in product(options.patients, options.events, options.features):
        design = Design(patients, share, features, tuple(options.analyses), options.noise, options.variant)
        studies = math.ceil(options.sample / (share * (ROUNDS * ADDED if options.later else patients)))
        started = time.process_time()
        if options.later:
            outcome = later_rounds(design, max(studies, 3), options.seed)
        else:
            outcome = one_round(design, max(studies, 3), options.seed, options.shadows)
        print(f"{design}: {len(outcome.ranks[EVERYTHING, True])} events attacked in", end=" ")
        print(f"{time.process_time() - started:.0f} CPU s. Ran: {dict(outcome.ran)}")
        for clue in dict.fromkeys(name for name, _ in outcome.ranks if "," not in name):
            print(f"  {clue}: {outcome.auc(clue):.3f} / {outcome.auc(clue, with_event=True):.3f}", flush=True)


if __name__ == "__main__":
    main()
