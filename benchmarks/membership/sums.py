"""The attack on totals: does a total lie off its expectation in the direction of a record's contribution?

The attacker replays the round's requests to a stand-in for each site, which holds the people in question and
many others of the population. The steps' own code then says what each would contribute. A record's score is
its contribution's inner product with the totals less their expectation, whitened by their covariance.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from benchmarks.membership.contributions import Contributions, of_exact_sum, of_noisy_sum
from benchmarks.membership.transcript import Exchange
from federation.protocol.releases import ExactSum, NoisySum
from federation.protocol.site import Site

PROBES = 8
"""Random draws that estimate each figure's variance."""
OUTLIER = 6
"""A figure so many standard deviations off is no plain sum of its patients, like a log likelihood."""
ITERATIONS = 12
MATRICES = " matrices"
"""Sums of products have the most figures, so they are also attacked by themselves."""


@dataclass(frozen=True)
class StandIn:
    site: Site
    known: np.ndarray
    """Marks the records that the attacker knows not to be in question."""
    patients: int
    """Of the real site."""


class Figures:
    """One total, with the contributions of every stand-in's records, one site after another."""

    def __init__(
        self, label: tuple[str, int], parts: Mapping[str, Contributions], stand_ins: Mapping[str, StandIn]
    ) -> None:
        self.label = label
        """Its step, and how many of that step's came before."""
        ends = np.cumsum([len(each.known) for each in stand_ins.values()])
        spans = {
            name: slice(end - len(stand_ins[name].known), end)
            for name, end in zip(stand_ins, ends, strict=True)
        }
        self._parts = [(part, spans[name], stand_ins[name].known) for name, part in parts.items()]
        self._records = ends[-1]
        first = self._parts[0][0]
        self.sigma, self.size = first.sigma, len(first.total)
        self.expected = sum(
            part.add(stand_ins[name].known * stand_ins[name].patients / stand_ins[name].known.sum())
            for name, part in parts.items()
        )
        self.excess = first.total - self.expected

    def add(self, weight: np.ndarray) -> np.ndarray:
        return np.sum([part.add(weight[span]) for part, span, _ in self._parts], axis=0, dtype=np.float64)

    def dot(self, vector: np.ndarray) -> np.ndarray:
        """Centred on each site's population."""
        scores = np.zeros(self._records)
        for part, span, known in self._parts:
            scores[span] = part.dot(vector)
            scores[span] -= scores[span] @ known / known.sum()
        return scores

    def norms(self) -> np.ndarray:
        norms = np.zeros(self._records)
        for part, span, _ in self._parts:
            norms[span] = 0 if part.norms is None else part.norms
        return norms


@dataclass(frozen=True)
class View:
    """The totals that could be read in a round."""

    figures: list[Figures]
    stand_ins: Mapping[str, StandIn]

    @cached_property
    def weight(self) -> np.ndarray:
        """How many of the real patients each known record stands for."""
        sites = self.stand_ins.values()
        return np.concatenate([each.known * each.patients / each.known.sum() for each in sites])

    @property
    def analyses(self) -> list[str]:
        names = [each.label[0].partition(".")[0] for each in self.figures]
        matrices = any(each.label[0].endswith(MATRICES) for each in self.figures)
        return [*dict.fromkeys(names), *[MATRICES.strip()] * matrices]

    def of(self, analysis: str) -> "View":
        own = [each for each in self.figures if analysis in re.split("[. ]", each.label[0])[::2]]
        return View(own, self.stand_ins)


def replay(transcript: Sequence[Exchange], stand_ins: Mapping[str, StandIn]) -> View:
    last_sum = {each.step.analysis: place for place, each in enumerate(transcript) if each.step.summed}
    found: list[Figures] = []
    for place, exchange in enumerate(transcript):
        step = exchange.step
        if step.name == "round.count":
            for stand_in in stand_ins.values():
                stand_in.site.memory["members"] = exchange.request
        if place > last_sum.get(step.analysis, -1):
            continue
        shares: dict[str, dict[str, Contributions]] = defaultdict(dict)
        for name in exchange.sites:
            site = stand_ins[name].site
            release = step.run(site, exchange.request)
            if isinstance(release, NoisySum):
                shares[step.name][name] = of_noisy_sum(release, exchange.seen)
            elif isinstance(release, ExactSum):
                for label, matrices in ((step.name, False), (step.name + MATRICES, True)):
                    shares[label][name] = of_exact_sum(release, exchange.seen, len(site.cohort), matrices)
        for label, parts in shares.items():
            if any(part.total.size for part in parts.values()):
                earlier = sum(each.label[0] == label for each in found)
                found.append(Figures((label, earlier), parts, stand_ins))
    return View(found, stand_ins)


def scores(now: View, before: View | None = None) -> dict[str, np.ndarray]:
    """For all totals together and for each analysis. Whitening fully helps only where sums are linear."""
    found = {"all totals": _score(now, before, shrinkage=2)}
    for name in now.analyses:
        earlier = before.of(name) if before and name in before.analyses else None
        found[name] = _score(now.of(name), earlier, shrinkage=1)
        found[f"{name}, whitened"] = _score(now.of(name), earlier, shrinkage=0.1)
    return found


def _score(now: View, before: View | None, shrinkage: float) -> np.ndarray:
    """Higher for a record that is more likely in the study or, given a round `before`, was added since."""
    figures = [*now.figures, *(before.figures if before else ())]
    ends = np.cumsum([each.size for each in figures])
    is_now = np.arange(ends[-1]) < ends[len(now.figures) - 1]
    added = now.weight - (before.weight if before else 0)
    # Those who were there before are in both rounds' totals, and those added only in the later.
    groups = [(added, is_now), *([(before.weight, np.ones_like(is_now))] if before else ())]
    site = np.repeat(np.arange(len(now.stand_ins)), [len(each.known) for each in now.stand_ins.values()])

    def add(weights: np.ndarray) -> np.ndarray:
        weights = weights - now.weight * (np.bincount(site, weights) / np.bincount(site, now.weight))[site]
        return np.concatenate([each.add(weights) for each in figures])

    def dot(vector: np.ndarray) -> np.ndarray:
        parts = zip(figures, np.split(vector, ends[:-1]), strict=True)
        return np.sum([each.dot(part) for each, part in parts if part.any()] or [0 * added], axis=0)

    signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, len(added)))
    variance = np.mean([add(each * np.sqrt(now.weight)) ** 2 for each in signs], axis=0)
    sigma = np.concatenate([np.full(each.size, each.sigma) for each in figures])
    excess = np.concatenate([each.excess for each in figures])
    usable = (excess**2 < OUTLIER**2 * (variance + sigma**2)) & (variance > 1e-12)
    scale = np.divide(1, np.sqrt(variance + sigma**2), out=np.zeros(len(sigma)), where=usable)
    shrinkage *= added.sum() / now.weight.sum()
    # The covariance comes from a sample, so a share of its diagonal is added.
    diagonal = np.where(usable, (sigma**2 + shrinkage * variance) * scale**2, 1)
    twin = _same_noise(figures, ends)
    lasting = np.where(twin >= 0, sigma * sigma[twin] * scale * scale[twin] / 2, 0)

    def covariance(vector: np.ndarray) -> np.ndarray:
        sampling = sum(among * add(weight * dot(among * scale * vector)) for weight, among in groups)
        return np.asarray(scale * sampling + diagonal * vector + lasting * vector[twin])

    operator = LinearOperator((len(scale), len(scale)), covariance, dtype=float)
    whitened, _ = cg(operator, scale * excess, rtol=0.02, maxiter=ITERATIONS * len(groups))
    return dot(is_now * scale * whitened)


def _same_noise(figures: Sequence[Figures], ends: np.ndarray) -> np.ndarray:
    """For each figure, the one in the other round with which it shares half of its noise, or -1."""
    twin, starts = np.full(ends[-1], -1), {}
    for each, end in zip(figures, ends, strict=True):
        other, size = starts.setdefault(each.label, (end - each.size, each.size))
        if each.sigma and other != end - each.size:
            shared = np.arange(min(size, each.size))
            twin[other + shared], twin[end - each.size + shared] = end - each.size + shared, other + shared
    return twin


def fit_of_terms(view: View) -> list[np.ndarray]:
    """How well the terms suit each record. Terms that were chosen from the patients, like shapes, leak so."""
    noisy = [each for each in view.figures if each.sigma][:1]
    return [clue for each in noisy for clue in (each.norms(), each.dot(each.expected))]
