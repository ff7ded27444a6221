"""A noisy sum's way through the gate, and its total at the coordinator."""

import math
from collections.abc import Mapping

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from federation.errors import PolicyError, ProtocolError
from federation.protocol.envelopes import Question
from federation.protocol.masks import mask
from federation.protocol.members import Size
from federation.protocol.messages import Message, UInt32s
from federation.protocol.noise import clipped_sum, signal, standard_noise
from federation.protocol.releases import NoisySum, NoisyTotal
from federation.protocol.site import Site


class MaskedNoisySum(Message):
    words: UInt32s
    resolution: PositiveFloat
    sigma: NonNegativeFloat


def protect_noisy_sum(site: Site, question: Question, release: NoisySum) -> tuple[MaskedNoisySum, np.ndarray]:
    """The reply, and the figures under its mask."""
    peers, budget = question.envelope.peers, question.step.budget
    assert budget is not None
    position = _spend(site, question, release.fraction)
    values = clipped_sum(release.terms, release.residual, release.clip)
    size = Size.total(peers)
    mu = signal(site.members, size, budget, len(values), release.spectrum, release.outcome)
    # The other sites' noise is enough even for a site that subtracts its own.
    own_sigma = release.clip / (mu * math.sqrt(release.fraction * max(len(peers) - 1, 1)))
    asked = site.memory["asked", question.step.analysis].values()
    drawn = standard_noise(
        site, f"{budget.name} {position}", [site.members.digest, *peers, *asked], len(values)
    )
    values += own_sigma * drawn

    sigma = own_sigma * math.sqrt(len(peers))
    most = (size.patients + 1) * release.clip + 16 * sigma
    resolution = 2.0 ** math.ceil(math.log2(most) - 31)
    words = np.rint(values / resolution).astype(np.int32).view(np.uint32)
    reply = MaskedNoisySum(words=mask(site, words, peers, question.hash), resolution=resolution, sigma=sigma)
    return reply, values


def add_noisy_sums(step: str, replies: Mapping[str, MaskedNoisySum]) -> NoisyTotal:
    first = next(iter(replies.values()))
    total = np.zeros_like(first.words)
    for site, reply in replies.items():
        alike = (reply.words.shape, reply.resolution) == (total.shape, first.resolution)
        if not (alike and math.isclose(reply.sigma, first.sigma, rel_tol=0.02)):
            raise ProtocolError(f"Site {site} sent a sum for {step} whose size differs from the others'.")
        total += reply.words
    return NoisyTotal(total.view(np.int32) * first.resolution, first.sigma)


def _spend(site: Site, question: Question, fraction: float) -> int:
    """Returns how many releases from this budget came before."""
    spent: dict[str, float] = site.memory.setdefault(("spent", question.step.budget), {})
    if fraction <= 0 or sum({**spent, question.hash: fraction}.values()) > 1 + 1e-6:
        raise PolicyError(
            f"Site {site.name} withheld {question.step.name}: this round has used up its noisy sums."
        )
    spent[question.hash] = fraction
    return list(spent).index(question.hash)
